"""The routes by which a value or a length may leave torch and stay traced.

The replacements are in place only while a claim is traced, and act only for its thread.
"""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.testing import _comparison
from torch.utils._pytree import register_pytree_node, tree_map

from egs_theory._engine.clock import is_importing
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.patching import replaced, replaced_names
from egs_theory._engine.tracing.recorder import Elements, current
from egs_theory._engine.tracing.rules.registry import each
from egs_theory._engine.tracing.scalars import (
    MATH,
    MATH_CONSTANTS,
    Scalar,
    expression_of,
    note_escape,
    traced_math,
    wrap,
)
from egs_theory._engine.tracing.tracer import Tracer

_MATH_ORIGINALS = {name: getattr(math, name) for name in MATH}
_DTYPES = {float: torch.float64, int: torch.int64}
# These modules of torch treat all lengths above 1 alike, so they may see a marker length.
_SEE_MARKERS = (
    *("torch.nn.functional", "torch.functional", "torch._tensor", "torch.autograd"),
    *("torch._functorch", "torch.nn.modules.batchnorm", "torch.nn.modules.normalization"),
)
# These reach a tensor's memory, even in a backward pass, where the function mode is off.
_REFUSED = {
    **dict.fromkeys(("numpy", "__array__"), "it hands a tensor to NumPy"),
    **dict.fromkeys(("apply_", "map_", "map2_"), "it calls Python on each element"),
    **dict.fromkeys(("data_ptr", "untyped_storage", "storage"), "it reaches a tensor's memory"),
    "__dlpack__": "it hands a tensor to another library",
    "__reduce_ex__": "it pickles a tensor",
}
# torch asks for the first length of a shape as a plain integer, before any mode sees the call.
_RESHAPING = "view", "reshape", "expand", "new_zeros", "new_ones"
_MAKING = "zeros", "ones", "rand", "randn"
_THROUGH_OPERATIONS = {"item", "__bool__", "__float__", "__int__", "untyped_storage", "data_ptr"}


def is_scalar(value: object) -> bool:
    return type(value) is Scalar


def shape_of(tensor: Tensor) -> Any:
    with torch._C.DisableTorchFunction():
        return torch._C.TensorBase.size(tensor)


class _Shape(tuple[Any, ...]):
    """A ``torch.Size``, which can hold lengths that are traced."""

    def numel(self) -> Any:
        return math.prod(self)

    def __add__(self, other: Any) -> "_Shape":
        return _Shape((*self, *other))

    def __radd__(self, other: Any) -> "_Shape":
        return _Shape((*other, *self))

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _Shape(found) if isinstance(index, slice) else found


register_pytree_node(_Shape, lambda shape: (list(shape), None), lambda lengths, _: tuple(lengths))


class Exits:
    """``namespaces`` get stand-ins for float, int, len and math, and ``asking_types`` for type."""

    def __init__(
        self,
        tracer: Tracer,
        namespaces: Sequence[dict[str, Any]],
        asking_types: Sequence[dict[str, Any]],
    ) -> None:
        self.tracer, self.recorder = tracer, tracer.recorder
        self.namespaces, self.asking_types = namespaces, asking_types

    def read(self, tensor: Tensor) -> Elements:
        self.tracer.busy += 1
        try:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                if torch._C._functorch.is_batchedtensor(tensor):
                    self.recorder.refuse("it reads a value inside vmap")
                return self.tracer.shadows.read(tensor)
        finally:
            self.tracer.busy -= 1

    def tracks(self, tensor: Tensor) -> bool:
        with torch._C.DisableTorchFunction():
            batched = torch._C._functorch.is_batchedtensor(tensor)
            return batched or self.tracer.shadows.tracks(tensor)

    def _is_claims(self, frame: FrameType) -> bool:
        """Whether the caller is the claim's code, as against a rule or the engine."""
        own = frame.f_globals.get("__name__", "").startswith("egs_theory._engine")
        return current() is self.recorder and not own

    # Values

    def _scalar(self, value: ex.Expr, dtype: torch.dtype) -> Any:
        if value.op == "number" and not dtype.is_floating_point:
            return int(value.payload)
        return wrap(value, float if dtype.is_floating_point else int)

    def item(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor) or (values := self.read(tensor)).size != 1:
            return tensor
        return self._scalar(values.item(), tensor.dtype)

    def _value_readers(self) -> dict[str, Callable[..., Any]]:
        def to_list(tensor: Tensor) -> Any:
            if any(length in self.recorder.axes for length in shape_of(tensor)):
                self.recorder.refuse("it turns a tensor into a list along an axis of any size")
            return each(lambda v: self._scalar(v, tensor.dtype), self.read(tensor)).tolist()

        def to_bool(tensor: Tensor) -> bool:
            values = self.read(tensor)
            if values.size != 1:
                raise RuntimeError("Boolean value of Tensor with more than one value is ambiguous")
            return self.recorder.decide(fn.as_condition(values.item()))

        def to_float(tensor: Tensor) -> float:
            note_escape(sys._getframe(2))
            self.recorder.refuse("it turns a tensor into a Python float")

        def to_int(tensor: Tensor) -> int:
            note_escape(sys._getframe(2))
            return self.recorder.decide_whole(fn.truncated(fn.as_number(self.read(tensor).item())))

        def refusal(reason: str) -> Callable[..., Any]:
            return lambda *_, **__: self.recorder.refuse(reason)

        return {
            "item": lambda tensor: self._scalar(self.read(tensor).item(), tensor.dtype),
            "tolist": to_list,
            "__bool__": to_bool,
            "__float__": to_float,
            "__int__": to_int,
            **dict.fromkeys(("__repr__", "__format__"), lambda *_, **__: self.recorder.text()),
            **{name: refusal(reason) for name, reason in _REFUSED.items()},
        }

    def _patched_value(self, name: str, replacement: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(Tensor, name)

        def method(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            in_operation = self.tracer.busy and name in _THROUGH_OPERATIONS
            if in_operation or not self._is_claims(sys._getframe(1)) or not self.tracks(tensor):
                with torch._C.DisableTorchFunction():
                    return original(tensor, *arguments, **options)
            return replacement(tensor, *arguments, **options)

        return method

    # Lengths

    def shape(self, tensor: Tensor) -> Any:
        active, lengths = self.recorder, shape_of(tensor)
        if not any(length in active.axes for length in lengths):
            return lengths
        return _Shape(wrap(active.length(n), int) if n in active.axes else n for n in lengths)

    def _length_readers(self) -> dict[str, Callable[..., Any]]:
        def length(tensor: Tensor) -> int:
            if shape_of(tensor)[0] in self.recorder.axes:
                note_escape(sys._getframe(2))
                self.recorder.refuse("it takes the len of an axis of any size")
            return int(shape_of(tensor)[0])

        def size(tensor: Tensor, dim: int | None = None) -> Any:
            return self.shape(tensor) if dim is None else self.shape(tensor)[dim]

        def count(tensor: Tensor) -> Any:
            return math.prod(self.shape(tensor))

        def layout(*_: Any, **__: Any) -> Any:
            self.recorder.refuse("it reads the layout of a tensor of any size")

        readers = dict.fromkeys(("stride", "is_contiguous", "storage_offset"), layout)
        return {**readers, "size": size, "numel": count, "nelement": count, "__len__": length}

    def _patched_length(self, original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
        def method(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            caller = sys._getframe(1)
            may_see = caller.f_globals.get("__name__", "").startswith(_SEE_MARKERS)
            if self._is_claims(caller) and not (self.tracer.busy or may_see):
                return replacement(tensor, *arguments, **options)
            with torch._C.DisableTorchFunction():
                return original(tensor, *arguments, **options)

        return method

    def marker(self, value: Any) -> Any:
        """The length that stands for an axis of any size, if ``value`` is that size."""
        for length, axis in self.recorder.axes.items():
            if is_scalar(value) and value.expression is ex.size_of(axis):
                return length
        return value

    def _taking_lengths(self, original: Any) -> Callable[..., Any]:
        @wraps(original)
        def method(*arguments: Any, **options: Any) -> Any:
            return original(*tree_map(self.marker, arguments), **tree_map(self.marker, options))

        return method

    # Python's own functions

    def _builtins(self) -> dict[str, Any]:
        """Stand-ins that keep a value traced where the real ones must return a plain number."""

        def converter(kind: type, convert: Callable[[ex.Expr], ex.Expr]) -> type:
            def new(value: Any = 0, *rest: Any) -> Any:
                value = self.item(value) if current() is self.recorder else value
                if is_scalar(value):
                    return self._scalar(convert(fn.as_number(expression_of(value))), _DTYPES[kind])
                return kind(value, *rest)

            return _stand_in(kind, new)

        def length(value: Any) -> Any:
            traced = isinstance(value, Tensor) and current() is self.recorder
            return self.shape(value)[0] if traced else len(value)

        return {
            "float": converter(float, lambda v: v),
            "int": converter(int, fn.truncated),
            "len": length,
        }

    def _type_for(self, namespace: dict[str, Any]) -> type:
        def type_of(value: Any, *rest: Any) -> Any:
            if is_scalar(value):
                self.recorder.refuse("it asks for the type of a number")
            found = type(value, *rest)
            if found.__module__.startswith("egs_theory._engine"):
                found = float if isinstance(value, float) else torch.Size
            return namespace.get(found.__name__, found) if found in _DTYPES else found

        return _stand_in(type, type_of)

    def _patched_thread(self, original: Any) -> Callable[..., Any]:
        def method(*arguments: Any, **options: Any) -> Any:
            if self._is_claims(sys._getframe(1)) and not is_importing():
                self.recorder.refuse("it hands work to another thread")
            return original(*arguments, **options)

        return method

    @contextmanager
    def installed(self) -> Iterator[None]:
        maths = {name: traced_math(name, self.item) for name in MATH}
        methods: dict[str, Any] = {
            name: self._patched_value(name, reader)
            for name, reader in self._value_readers().items()
        }
        # torch's account of a failed assert_close reads the values, and changes no verdict.
        messages = ("make_tensor_mismatch_msg", "make_scalar_mismatch_msg")
        patches: list[tuple[Any, dict[str, Any]]] = [
            (Tensor, methods),
            (math, maths | MATH_CONSTANTS),
            (_comparison, dict.fromkeys(messages, lambda *_, **__: "They are not close.")),
            (threading.Thread, {"start": self._patched_thread(threading.Thread.start)}),
            (ThreadPoolExecutor, {"submit": self._patched_thread(ThreadPoolExecutor.submit)}),
        ]
        if self.recorder.axes:
            readers = self._length_readers()
            methods |= {n: self._patched_length(getattr(Tensor, n), f) for n, f in readers.items()}
            methods["shape"] = property(self._patched_length(shape_of, self.shape))
            count_bytes = vars(torch._C.TensorBase)["nbytes"].__get__
            methods["nbytes"] = property(self._patched_length(count_bytes, readers["stride"]))
            methods |= {name: self._taking_lengths(getattr(Tensor, name)) for name in _RESHAPING}
            makers = {name: self._taking_lengths(getattr(torch, name)) for name in _MAKING}
            patches.append((torch, {"numel": methods["numel"], **makers}))
        with ExitStack() as stack:
            for owner, attributes in patches:
                stack.enter_context(replaced(owner, attributes))
            for namespace in self.namespaces:
                names = {n: v for n, v in self._builtins().items() if n not in namespace}
                for alias, value in namespace.items():
                    if any(value is original for original in _MATH_ORIGINALS.values()):
                        names[alias] = maths[value.__name__]
                stack.enter_context(replaced_names(namespace, names))
            for namespace in (n for n in self.asking_types if "type" not in n):
                stack.enter_context(replaced_names(namespace, {"type": self._type_for(namespace)}))
            yield


def _stand_in(kind: type, call: Callable[..., Any]) -> type:
    """A class that ``isinstance`` takes for ``kind``, but that does something else when called."""
    methods = {
        "__instancecheck__": lambda _, value: isinstance(value, kind),
        "__call__": lambda _, *arguments: call(*arguments),
    }
    return type("StandIn", (type,), methods)(kind.__name__, (), {})  # type: ignore[no-any-return]
