"""The formulas of ``settle`` against torch, on the samples of torch's own database of operations.

python benchmarks/claim_rules.py [--out FILE] [NAME ...]

Each sample is traced on variables. Its formulas are then evaluated exactly, and must give what
torch does: on the sample's numbers, at kinks and ties, at infinities and NaN, for gradients, and
on integers of several widths. The engine may decline any of these, but must never differ. The
exit code is 1 if it does.
"""

import importlib.util
import math
import random
import sys
import unittest
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from claim_corpus import parser_for, report
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.constants import constant
from egs_theory._engine.formulas.enclosures import rational_bounds
from egs_theory._engine.tracing.interception import Interception
from egs_theory._engine.tracing.operations import tensors_in
from egs_theory._engine.tracing.recorder import Recorder
from egs_theory._engine.tracing.shadows import Shadows, kind_of
from egs_theory._engine.tracing.tracer import Tracer

KINKS = [0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 3.0, -3.0, 1.5]
SPECIALS = [0.0, 1.0, -1.0, 0.5, -2.0, math.inf, -math.inf, math.nan]
INFINITIES = ex.INFINITY, ex.MINUS_INFINITY
# For each trial: the type, the numbers that replace the sample's, and whether to differentiate.
TRIALS: dict[str, tuple[torch.dtype, list[Any] | None, bool]] = {
    "values": (torch.float64, None, False),
    "gradients": (torch.float64, None, True),
    "kinks": (torch.float64, KINKS, False),
    "gradients at kinks": (torch.float64, KINKS, True),
    "specials": (torch.float64, SPECIALS, False),
    "gradients at specials": (torch.float64, SPECIALS, True),
    "int64": (torch.int64, [0, 1, -1, 2, -3, 7], False),
    "int8": (torch.int8, [0, 1, -1, 3, 100, 127, -128], False),
    "uint8": (torch.uint8, [0, 1, 3, 128, 200, 255], False),
    "bool": (torch.bool, [False, True], False),
}
OPERANDS = {"UnaryUfuncInfo": 1, "BinaryUfuncInfo": 2}
_CALLS: dict[tuple[str, torch.dtype], list[Any]] = {}
SAMPLES, SECONDS = 3, 2
SMALL, LARGE = 130, 700  # In elements. A large sample is taken only if there is no small one.


def database() -> list[Any]:
    if importlib.util.find_spec("expecttest") is None:  # The database takes one class from it.
        sys.modules["expecttest"] = SimpleNamespace(TestCase=unittest.TestCase)  # type: ignore[assignment]
    from torch.testing._internal.common_methods_invocations import op_db

    usable = (op for op in op_db if torch.float64 in op.supported_dtypes("cpu"))
    # The first give memory that was never written, and the second run only on a GPU.
    usable = (op for op in usable if "empty" not in op.name and "jiterator" not in op.name)
    return [op for op in usable if not op.has_nondeterministic_output]


def small_calls(op: Any, dtype: torch.dtype) -> list[Any]:
    found = []
    with suppress(Exception):  # Some cannot be made in every type.
        for sample in islice(op.sample_inputs("cpu", dtype, set_seed=False), 60):
            call = (sample.input, *sample.args), sample.kwargs
            found += [call] * (elements_in(call) > 0)
    if OPERANDS.get(type(op).__name__) == 1:
        found = [shortened(call) for call in found]
    small = [call for call in found if elements_in(call) <= SMALL]
    return small or sorted((c for c in found if elements_in(c) <= LARGE), key=elements_in)[:1]


def shortened(call: Any) -> Any:
    """An elementwise function needs few elements, unless another argument goes with its shape."""
    (first, *rest), options = call
    if tensors_in([rest, options]) or "memory_format" in options:
        return call
    return (first.flatten()[:20], *rest), options


def samples_of(op: Any, dtype: torch.dtype, pool: list[Any] | None) -> Iterator[Any]:
    """Some small samples. A function of one or two numbers gets every pair from ``pool`` too."""
    if (op.full_name, dtype) not in _CALLS:  # Making them takes longer than trying them.
        _CALLS[op.full_name, dtype] = small_calls(op, dtype)
    found, count = _CALLS[op.full_name, dtype], OPERANDS.get(type(op).__name__)
    generator = random.Random(op.full_name)
    for call in generator.sample(found, min(len(found), SAMPLES)):
        leaves, layout = tree_flatten(call)
        yield tree_unflatten([refilled(leaf, dtype, pool, generator) for leaf in leaves], layout)
    if pool and count and found and len(found[0][0]) == count:
        grid = torch.meshgrid(*[torch.tensor(pool, dtype=dtype)] * count, indexing="ij")
        # Kernels treat the last few elements apart from the rest, so a short grid is repeated.
        yield tuple(part.flatten().repeat(5 if count == 1 else 1) for part in grid), found[0][1]


def elements_in(call: Any) -> int:
    return sum(tensor.numel() for tensor in tensors_in(call))


def refilled(leaf: Any, dtype: torch.dtype, pool: list[Any] | None, generator: Any) -> Any:
    if not isinstance(leaf, Tensor) or leaf.dtype != dtype or leaf.layout != torch.strided:
        return leaf.clone() if isinstance(leaf, Tensor) else leaf
    if pool is None:
        return (leaf.detach() * 256).round() / 256  # These mean the same as floats and as reals.
    return torch.tensor(generator.choices(pool, k=leaf.numel()), dtype=dtype).reshape(leaf.shape)


def results_of(op: Any, call: Any, differentiate: bool) -> list[Any]:
    inputs = [tensor for tensor in tensors_in(call) if tensor.dtype == torch.float64]
    for tensor in inputs if differentiate else ():
        tensor.requires_grad_()
    results = tree_flatten(op.op(*call[0], **call[1]))[0]
    if not differentiate:
        return results
    outputs = [tensor for tensor in tensors_in(results) if tensor.requires_grad]
    scales = [torch.arange(1.0, t.numel() + 1).reshape(t.shape).to(t.dtype) for t in outputs]
    return list(torch.autograd.grad(outputs, inputs, scales, allow_unused=True))


def formulas_of(
    call: Any, dtype: torch.dtype, run: Callable[[Any], list[Any]]
) -> tuple[list[Any], set[str]] | None:
    """What the formulas give on the numbers in ``call``, unless the engine declines."""
    known: dict[ex.Expr, ex.Expr] = {}

    def holds(condition: ex.Expr) -> bool:
        return ex.substitute([condition], known)[0] is ex.TRUE

    recorder = Recorder(Clock(SECONDS), possible=lambda branches: holds(branches[-1]))
    shadows = Shadows(recorder, ())
    tracer = Tracer(recorder, shadows, 0)

    def unknown(place: int, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or leaf.dtype != dtype or leaf.layout != torch.strided:
            return leaf
        values = recorder.variables(f"input {place}", leaf.shape, kind_of(dtype), "input")
        if not leaf.isfinite().all():  # A variable is finite, but a logarithm need not be.
            values = np.vectorize(ex.log, otypes=[object])(values)
        known.update(zip(values.flat, map(constant, leaf.flatten().tolist()), strict=True))
        return shadows.tensor(values, dtype)

    leaves, layout = tree_flatten(call)
    try:
        with recorder.active():
            traced = tree_unflatten([unknown(*item) for item in enumerate(leaves)], layout)
            with Interception(tracer).installed(), tracer:
                results = run(traced)
            results = [shadows.read(r) if isinstance(r, Tensor) else r for r in results]
    except (Exception, OutOfTime):
        return None
    if recorder.obstacle or not holds(ex.every(recorder.requirements | recorder.limits)):
        return None
    values = [np.asarray(getattr(result, "expression", result), object) for result in results]
    roots = [value for part in values for value in part.flat if isinstance(value, ex.Expr)]
    divisors = [part.operands[0] for part in ex.walk(roots) if part.op == "reciprocal"]
    exact = dict(zip(roots + divisors, ex.substitute(roots + divisors, known), strict=True))
    # A proof covers either sign of a zero that it computes and then divides by.
    is_open = any(exact[d] is ex.ZERO and d not in known for d in divisors if d.op != "abs")

    def number(value: Any) -> Any:
        found = exact.get(value) if isinstance(value, ex.Expr) else None
        if found is None:
            return value
        if found.op in ("special", "truth"):
            return None if is_open and found in INFINITIES else ex.approximate(found)
        enclosure = ex.enclosure_of(found)
        bounds = enclosure and rational_bounds(enclosure)
        is_sharp = bounds and bounds[1] - bounds[0] <= (1 + abs(bounds[0])) / 10**7
        return ex.approximate(found) if is_sharp else None

    return [np.vectorize(number, otypes=[object])(part) for part in values], recorder.operations


def differs(found: Any, expected: Any) -> bool:
    """An element that is ``None`` is one that the formulas leave open, as at a tie."""
    if not isinstance(expected, Tensor | int | float):
        return False
    expected = torch.as_tensor(expected).detach().clone().double().numpy()
    if found.shape != expected.shape:
        return True
    given = np.not_equal(found, None)  # type: ignore[call-overload]
    return not np.allclose(found[given].astype(float), expected[given], 1e-6, 1e-8, equal_nan=True)


def is_accepted(op: Any, call: Any) -> bool:
    """A sample that reads beyond its own view is spoiled by being copied."""
    with suppress(RuntimeError):
        results_of(op, call, False)
        return True
    return False


def trial(op: Any, name: str) -> Iterator[tuple[str, Any, set[str]]]:
    """For each sample: "agrees", "declined" or "differs", the sample and torch's operations."""
    dtype, pool, differentiate = TRIALS[name]
    if dtype not in op.supported_dtypes("cpu") or (differentiate and not op.supports_autograd):
        return
    torch.manual_seed(0)
    for call in samples_of(op, dtype, pool):
        leaves, layout = tree_flatten(call)
        copy = tree_unflatten([v.clone() if isinstance(v, Tensor) else v for v in leaves], layout)
        found = formulas_of(call, dtype, lambda traced: results_of(op, traced, differentiate))
        if found is None:  # torch gets only the sample's own numbers, since others can crash it.
            if name != "values" or is_accepted(op, copy):
                yield "declined", call, set()
            continue
        try:
            expected = results_of(op, copy, differentiate)
            wrong = len(expected) != len(found[0]) or any(map(differs, found[0], expected))
        except Exception:
            wrong = True  # A proof must rule out the inputs on which torch raises.
        yield "differs" if wrong else "agrees", call, found[1]


def main() -> None:
    options = parser_for(__doc__, "Operations").parse_args()
    warnings.simplefilter("ignore")
    ops = [op for op in database() if op.full_name in options.names or not options.names]
    torch.set_default_dtype(torch.float64)
    counts: Counter[str] = Counter()
    partly: list[str] = []
    untranslated: list[str] = []
    tried, wrong = 0, []
    for op in ops:
        for name in TRIALS:
            findings = [finding for finding, _, _ in trial(op, name)]
            counts.update(findings)
            if "differs" in findings:
                wrong.append(f"{op.full_name}: {name}")
                print(f"{wrong[-1]} differ from torch's", file=sys.stderr, flush=True)
            if name == "values":
                tried += bool(findings)
                if "declined" in findings:
                    (partly if "agrees" in findings else untranslated).append(op.full_name)
                if "agrees" not in findings:
                    break
    result = {
        "torch": torch.__version__,
        "operations": tried,
        "translated": tried - len(partly) - len(untranslated),
        "samples": dict(counts),
        "wrong": wrong,
        "translated_for_some_samples": partly,
        "untranslated": untranslated,
    }
    report(result, options.out)
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
