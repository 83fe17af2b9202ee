"""Operations that need no rule, since running them on chosen numbers shows what they do."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.constants import constant, simple_fraction
from egs_theory._engine.formulas.expressions import Expr
from egs_theory._engine.tracing import any_size
from egs_theory._engine.tracing.arguments import Reader
from egs_theory._engine.tracing.operations import (
    is_float,
    tensors_in,
)
from egs_theory._engine.tracing.recorder import Elements, recorder
from egs_theory._engine.tracing.rules.ordering import ranks_of
from egs_theory._engine.tracing.rules.registry import each, numbers
from egs_theory._engine.tracing.shadows import Shadows

_WIDEST_LINEAR = 1024


def moved(
    reader: Reader, operation: Any, name: str, arguments: list[Any], options: Any
) -> Elements:
    table: list[Expr] = [ex.ZERO]
    if any_size.involved(tensors_in(arguments)) and not any_size.is_kept_by_move(name, arguments):
        any_size.refuse(name)

    def serial_numbers(tensor: Tensor) -> Tensor:
        start = len(table)
        table.extend(numbers(reader.shadows.read(tensor)).flat)
        return torch.arange(start, len(table), dtype=torch.float64).reshape(tensor.shape)

    numbered = tree_map_only(Tensor, serial_numbers, arguments)
    if name == "constant_pad_nd" and len(arguments) > 2:
        table[0], numbered[2] = fn.as_number(reader.amount(arguments[2])), 0
    if "out" in options:
        recorder().refuse(f"it uses {name} with out=")
    places = operation(*numbered, **options).long().numpy()
    return np.asarray(np.array(table, object)[places], object)


def linear(shadows: Shadows, operation: Any, name: str, arguments: list[Any]) -> Elements:
    first, values = arguments[0], shadows.read(arguments[0]).reshape(-1)
    if not (is_float(first) and 0 < len(values) <= _WIDEST_LINEAR):
        recorder().refuse(f"it uses {name} on more than {_WIDEST_LINEAR:,} floats, or none")
    rest = tree_map_only(Tensor, Tensor.double, arguments[1:])
    units = torch.eye(len(values), dtype=torch.float64).reshape(-1, *first.shape)
    matrix = torch.stack([operation(unit, *rest).flatten() for unit in units], 1).tolist()

    def weighted(weights: list[float]) -> Expr:
        pairs = ((w, value) for w, value in zip(weights, values, strict=True) if w)
        return ex.add(*((simple_fraction(w) or constant(w)) * value for w, value in pairs))

    return np.array([weighted(weights) for weights in matrix], object)


def unique(shadows: Shadows, operation: Any, arguments: list[Any], options: Any) -> Any:
    """The order of the values sets the shape of the result, so it is branched on."""
    tensor, values = arguments[0], numbers(shadows.read(arguments[0]))
    if recorder().decide(ex.some(map(fn.is_nan, values.flat))):
        recorder().refuse("it uses unique on NaN")
    ranks = ranks_of(list(values.flat))
    keys = torch.from_numpy(each(ranks.get, values).astype(np.int64))
    distinct, *places_and_counts = operation(keys, *arguments[1:], **options)
    by_rank = {rank: value for value, rank in ranks.items()}
    kept = np.array([by_rank[rank] for rank in distinct.tolist()], object)
    return shadows.tensor(kept, tensor.dtype), *places_and_counts
