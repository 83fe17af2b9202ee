"""How a file of claims with known answers marks them, and what the scripts share."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxtyping import Bool, Float
from torch import Tensor

from egs_theory import Invariant

Scalar = Float[Tensor, ""]
Vector = Float[Tensor, "N"]
Mask = Bool[Tensor, "N"]
State = dict[str, Tensor]
Function = Callable[..., Any]


class Known(NamedTuple):
    claim: Function | Invariant
    answer: str
    sizes: dict[str, Any] | None


CORPUS: dict[str, Known] = {}


def known(answer: str, **sizes: Any) -> Callable[[Function], None]:
    """An axis that is given no size has every size."""

    def register(claim: Function) -> None:
        CORPUS[claim.__name__] = Known(claim, answer, sizes or None)

    return register


def invariant(answer: str, start: Function, update: Function) -> Callable[[Function], None]:
    def register(holds: Function) -> None:
        CORPUS[holds.__name__] = Known(Invariant(holds, start=start, update=update), answer, None)

    return register


def gradient(function: Function, x: Tensor) -> Any:
    """The gradient of the function's sum, by ``backward``."""
    leaf = x.clone().requires_grad_()
    function(leaf).sum().backward()
    return leaf.grad


def stepped(make: Function, start: Tensor, *gradients: Tensor, **options: Any) -> Tensor:
    """The weight after one step of an optimiser for each gradient."""
    weight = start.clone().requires_grad_()
    optimizer = make([weight], **options)
    for slope in gradients:
        weight.grad = slope.clone()
        optimizer.step()
    return weight.detach()


def parser_for(description: str | None, subjects: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{subjects}; by default, all")
    parser.add_argument("--out", type=Path, help="A JSON file for the result")
    return parser


def report(result: dict[str, Any], out: Path | None) -> None:
    text = json.dumps({"format": 1, **result}, indent=2) + "\n"
    print(text, end="")
    if out:
        out.write_text(text, encoding="utf-8")
