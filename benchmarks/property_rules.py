"""Holds each rule of dependence against torch, on the samples of its own operator database.

Some elements of a sample are called constants, some harmless, and a few forbidden. The forbidden
and then the harmless ones are changed, and an output may move only if its label says that it can.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from property_output import command_line, report
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from egs_theory.properties._dependence.flow import Flow
from egs_theory.properties._running.subject import Example, Subject


def check(function: Callable[..., Any], tensors: list[Tensor], seed: int) -> str:
    """``wrong``, ``ended`` (no proof), ``mixed`` (no rule), ``followed``, or ``refused``."""
    random = torch.Generator().manual_seed(seed)

    def chance(tensor: Tensor, share: float) -> Tensor:
        return torch.rand(tensor.shape, generator=random) < share

    def other(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            return tensor + 3 * torch.randn(tensor.shape, generator=random)
        if tensor.dtype == torch.bool:
            return ~tensor
        return tensor.flatten()[torch.randperm(tensor.numel(), generator=random)].view(tensor.shape)

    labels, inputs = [], []
    for number, tensor in enumerate(tensors):
        constant = chance(tensor, 0.5 * (seed % 2) if (seed + number) % 3 else float(number > 0))
        forbidden = chance(tensor, min(0.4, 1.5 / tensor.numel()))
        labels.append(torch.where(constant, 0, 1 + forbidden.long()))
        zeroed = constant & chance(tensor, 0.7 * (seed % 2) * tensor.is_floating_point())
        inputs.append(tensor.masked_fill(zeroed, 0))
    subject, flow = Subject(function, Example(tuple(inputs))), Flow([labels])
    try:
        before = subject.first(flow)
    except Exception:
        return "refused"
    if flow.ended:
        return "ended"
    for cut in 1, 1, 0:
        changed = [torch.where(n > cut, other(t), t) for n, t in zip(labels, inputs, strict=True)]
        with suppress(Exception):
            after = subject.run(changed)
            for old, new, reached in zip(before, after, flow.reached[0], strict=True):
                if old.shape != new.shape:
                    return "wrong"
                same = torch.isclose(old, new, rtol=1e-4, atol=1e-4, equal_nan=True)
                if flow.orders[0].assumes_finite:
                    same |= ~old.isfinite() | ~new.isfinite()
                if (~same & (reached <= cut)).any():
                    return "wrong"
    return "mixed" if flow.mixed else "followed"


def results(info: Any, samples: int) -> Iterator[str]:
    torch.manual_seed(0)
    given = list(islice(info.sample_inputs("cpu", torch.float32), 400))
    for number, sample in enumerate(given[:: 1 + len(given) // samples]):
        leaves, layout = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.numel()]
        tensors = [leaves[n] for n in places]
        if not tensors or any(t.layout != torch.strided or t.is_complex() for t in tensors):
            continue
        for variant in filter(None, (info.op, info.inplace_variant)):

            def function(*values: Tensor, context: Any = (variant, leaves, places, layout)) -> Any:
                operation, leaves, places, layout = context
                new = dict(zip(places, values, strict=True))
                args, kwargs = tree_unflatten(
                    [new.get(*each) for each in enumerate(leaves)], layout
                )
                return operation(*args, **kwargs)

            yield from (check(function, tensors, 2 * number + odd) for odd in (0, 1))


def sweep(samples: int, names: list[str]) -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    counts: Counter[str] = Counter()
    wrong, tried = [], 0
    for info in op_db:
        # Torch does not check that these get valid arguments, and changed ones can crash it.
        unchecked = info.name.startswith(("_", "sparse", "jiterator", "linalg.ldl", "linalg.lu_"))
        if (
            unchecked
            or info.name in ("lu_solve", "lu_unpack")
            or (names and info.name not in names)
        ):
            continue
        if torch.float32 in info.supported_dtypes("cpu"):
            with warnings.catch_warnings(action="ignore"):
                found = Counter(results(info, samples))
            counts, tried = counts + found, tried + 1
            wrong += [info.full_name] * bool(found["wrong"])
    return {"operations": tried, "checks": dict(counts), "wrong": wrong}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="Operations; by default, all")
    parser.add_argument("--samples", type=int, default=6, help="For each operation")
    options = parser.parse_args()
    report(sweep(options.samples, options.names), options.out)


if __name__ == "__main__":
    main()
