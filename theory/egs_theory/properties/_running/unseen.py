"""Two ways in which values can steer the code with no word to torch: errors and TorchScript."""

import dis
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

import torch

from egs_theory.properties._running.calls import OURS, TORCH, Call, words
from egs_theory.properties._running.kinds import ATTENTION, MOVES, is_pointwise

_TAKE_ANY_FLOATS = {*MOVES, *ATTENTION, *words("mm bmm addmm convolution _softmax sum mean")}
_NEVER_FROM_VALUES = words("TypeError AttributeError KeyError ImportError StopIteration")


def may_be_refused(call: Call) -> bool:
    """Whether some values could make it raise, as an index or a singular matrix does."""
    if call.op.is_view:
        return False
    known = is_pointwise(call) or call.name in _TAKE_ANY_FLOATS
    return call.draws or not (known and all(t.is_floating_point() for t in call.inputs))


def errors_are_caught() -> bool:
    """Whether the user's code is now inside a ``try`` that could catch an operation's error."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code).co_qualname != "Subject.run":
        users = code.co_exceptiontable and not code.co_filename.startswith((OURS, TORCH))
        if users and _catches(code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=1024)
def _catches(code: CodeType, offset: int) -> bool:
    """Follow an error from handler to handler. ``with`` and ``finally`` pass it on."""
    bytecode: Any = dis.Bytecode(code)
    entry = next((e for e in bytecode.exception_entries if e.start <= offset < e.end), None)
    if entry is None:
        return False
    handler = [step for step in bytecode if step.offset >= entry.target]
    if handler[0].opname == "PUSH_EXC_INFO":
        if handler[1].opname == "WITH_EXCEPT_START":
            if "suppress" in code.co_names:
                return True
        elif _has_a_catching_clause(handler[1:]):
            return True
    return entry.target != offset and _catches(code, entry.target)


def _has_a_catching_clause(steps: list[dis.Instruction]) -> bool:
    if steps[0].opname in ("POP_TOP", "NOP"):  # A bare ``except``
        return True
    test = list(takewhile(lambda step: step.opname.startswith(("LOAD", "BUILD_TUPLE")), steps))
    if steps[len(test)].opname != "CHECK_EXC_MATCH":
        return False
    if any(step.argval not in _NEVER_FROM_VALUES for step in test if "LOAD" in step.opname):
        return True
    jump = next(step for step in steps if "JUMP" in step.opname)
    return _has_a_catching_clause([step for step in steps if step.offset >= jump.argval])


@contextmanager
def scripts_read(reader: Callable[[str], None]) -> Iterator[None]:
    """Gives ``reader`` the graph of each TorchScript function that runs."""

    def reading(call: Any) -> Any:
        def read(script: Any, *args: Any, **kwargs: Any) -> Any:
            reader(str(script.inlined_graph))
            return call(script, *args, **kwargs)

        return read

    kinds: list[Any] = [torch._C.ScriptFunction, torch._C.ScriptMethod]
    calls = [vars(kind)["__call__"] for kind in kinds]
    try:
        for kind in kinds:
            kind.__call__ = reading(kind.__call__)
        yield
    finally:
        for kind, call in zip(kinds, calls, strict=True):
            kind.__call__ = call
