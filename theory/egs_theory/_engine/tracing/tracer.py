"""Follow each operation that torch carries out, below autograd, and apply its rule.

Gradients need no rules of their own: autograd runs as usual, and the operations of its backward
pass come through here like any others.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.constants import constant
from egs_theory._engine.formulas.expressions import Expr
from egs_theory._engine.generators import seeded_by_claim
from egs_theory._engine.tracing import any_size, probing
from egs_theory._engine.tracing.arguments import Reader
from egs_theory._engine.tracing.limits import (
    AT_INFINITY,
    DECOMPOSED,
    DECOMPOSED_AT_ANY_SIZE,
    ON_NARROW_INTEGERS,
)
from egs_theory._engine.tracing.operations import (
    COMPARISONS,
    EMPTY,
    INDEXED,
    LINEAR,
    MOVES,
    UNMARKED_VIEWS,
    Mode,
    is_float,
    name_of,
    reads_only_shape,
    run,
    tensors_in,
)
from egs_theory._engine.tracing.recorder import Elements, Recorder
from egs_theory._engine.tracing.rules import RULES
from egs_theory._engine.tracing.rules.draws import DRAWS, categorical_draw, free_draw, normal_draw
from egs_theory._engine.tracing.rules.elementwise import LOGIC, where
from egs_theory._engine.tracing.rules.reductions import all_of
from egs_theory._engine.tracing.rules.registry import each, numbers
from egs_theory._engine.tracing.shadows import Shadows, kind_of, storage_key, storage_of

_ABOUT_LAYOUT = {"is_same_size", "promote_types", "_has_same_storage_numel"}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NARROW = {torch.int8, torch.int16, torch.int32, torch.uint8}


class Tracer(Mode):
    def __init__(self, recorder: Recorder, shadows: Shadows, seed: int) -> None:
        super().__init__()
        self.recorder, self.shadows, self.seed = recorder, shadows, seed
        self.reader = Reader(shadows)
        self.busy = 0
        self._decomposing: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.recorder.clock.check()
        self.busy += 1
        try:
            with torch._C.DisableTorchFunction():
                return self._follow(func, list(args), dict(kwargs or {}))
        finally:
            self.busy -= 1

    def _follow(self, operation: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        name, tensors = name_of(operation), tensors_in([arguments, options])
        self.recorder.operations.add(name)
        if operation.namespace == "profiler" or name in _ABOUT_LAYOUT:
            return operation(*arguments, **options)
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors):
            self.recorder.refuse("it uses sparse or nested tensors")
        if operation.namespace == "prims":
            return self._inside(operation, operation.prim_impl, arguments, options)
        if operation.has_kernel_for_dispatch_key(_COMPOSITE):
            return self._inside(operation, operation.decompose, arguments, options)
        if operation.namespace != "aten":
            self.recorder.refuse(f"it uses {operation.name()}, which has no translation")
        if operation.is_view or torch.Tag.inplace_view in operation.tags or name in UNMARKED_VIEWS:
            return any_size.view(operation, name, arguments, options)
        self._keep_within_limits(operation, name, tensors, options)
        if name in DECOMPOSED and operation in decomposition_table:
            is_alike = torch.Tag.pointwise in operation.tags or name in DECOMPOSED_AT_ANY_SIZE
            if not is_alike and any_size.involved(tensors):
                any_size.refuse(name)
            return self._inside(operation, decomposition_table[operation], arguments, options)
        if name in COMPARISONS and is_float(arguments[0]) and not self._decomposing:
            sides = [self.reader.translated(side, "Scalar") for side in arguments[:2]]
            if name != "equal" or sides[0].shape == sides[1].shape:
                self.recorder.compared.append(np.stack(np.broadcast_arrays(*map(numbers, sides))))
        if name in ("_local_scalar_dense", "equal", "allclose"):
            return self._plain_answer(
                name, self.reader.arguments(operation, arguments, options), arguments
            )
        if name == "index_put" and (masked := self._masked_write(arguments)) is not None:
            result = operation(*self.reader.harmless(name, arguments), **options)
            return self._store(operation, name, arguments, result, masked)
        self._decide_masks(name, arguments)
        return self._apply(operation, name, arguments, options)

    def _keep_within_limits(
        self, operation: Any, name: str, tensors: list[Tensor], options: Any
    ) -> None:
        """Beyond these, torch's kernels and their formulas are not known to agree."""
        computes = name in RULES and not (name.startswith(INDEXED) or reads_only_shape(name))
        if (computes and name not in AT_INFINITY) or name in DECOMPOSED or name in LINEAR:
            read = (t for t in tensors if t.is_floating_point() and t is not options.get("out"))
            values = (value for tensor in read for value in self.shadows.known(tensor))
            self.recorder.require_finite(values, name)
        if computes and name not in ON_NARROW_INTEGERS:
            for tensor in (tensor for tensor in tensors if tensor.dtype in _NARROW):
                self.recorder.refuse(f"it uses {name} on {tensor.dtype}")
        if operation._schema.is_mutable and tensors:
            written = tensors[-1] if "out" in operation._overloadname else tensors[0]
            if any(self.shadows.overlap(written, t) for t in tensors if t is not written):
                self.recorder.refuse(f"{name} writes over elements that it also reads")

    def _apply(self, operation: Any, name: str, arguments: list[Any], options: Any) -> Any:
        recorder, tensors = self.recorder, tensors_in([arguments, options])
        on_integers = bool(tensors) and all(kind_of(tensor.dtype) == "whole" for tensor in tensors)
        if name in RULES and not (on_integers and name.removeprefix("bitwise_") in LOGIC):
            if recorder.axes and not RULES[name].generic and any_size.involved(tensors):
                any_size.refuse(name)
            translated = self.reader.arguments(operation, arguments, options)
            self.reader.promote(name, arguments, options, translated)
            self.reader.forget_signs_of_zeros(name, translated)
            if name == "bincount":
                return self._sized_by_rule(RULES[name].apply(*translated), arguments[1])
            result = None
            if name not in ("_assert_async", "_linalg_check_errors"):
                result = run(operation, self.reader.harmless(name, arguments), options)
            self.reader.cast_before_reducing(operation, name, result, translated)
            values = RULES[name].apply(*translated)
            if name in COMPARISONS:
                recorder.note(values.flat)
            return self._store(operation, name, arguments, result, values)
        if name in MOVES:
            values = probing.moved(self.reader, operation, name, arguments, options)
            return self._store(
                operation, name, arguments, run(operation, arguments, options), values
            )
        if name in LINEAR and not options and not any_size.involved(tensors):
            values = probing.linear(self.shadows, operation, name, arguments)
            return self._store(operation, name, arguments, operation(*arguments), values)
        if name == "_unique2" and arguments[0].numel() and not recorder.axes:
            return probing.unique(self.shadows, operation, arguments, options)
        if name in EMPTY:
            result = operation(*arguments, **options)
            return self._store(operation, name, arguments, result, self._garbage(result))
        if torch.Tag.nondeterministic_seeded in operation.tags:
            return self._random(operation, name, arguments, options)
        return self._on_whole_constants(operation, name, arguments, options)

    def _garbage(self, tensor: Tensor) -> Elements:
        """What memory holds before it is written. A quotient can be any float, even NaN."""
        self.shadows.checked(tensor.numel())
        values = self.recorder.free("state", tensor.shape, kind_of(tensor.dtype))
        return values / self.recorder.free("state", tensor.shape) if is_float(tensor) else values

    def _inside(self, operation: Any, definition: Any, arguments: Any, options: Any) -> Any:
        """Follow torch's own definition of an operation in simpler ones."""
        if self._decomposing.count(operation) > 1:  # It is defined by way of itself.
            self.recorder.refuse(
                f"it uses {name_of(self._decomposing[0])}, which has no translation"
            )
        self._decomposing.append(operation)
        try:
            with self:
                result = definition(*arguments, **options)
        finally:
            self._decomposing.pop()
        if result is NotImplemented:
            self.recorder.refuse(f"it uses a form of {name_of(operation)} that has no translation")
        return result

    def _store(self, operation: Any, name: str, arguments: Any, result: Any, values: Any) -> Any:
        # A backward pass gives None for each gradient that is not needed.
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        parts = values if isinstance(values, tuple) else (values,) * len(outputs)
        inputs = {storage_key(tensor) for tensor in tensors_in(arguments)}
        for output, part in zip(outputs, parts, strict=True):
            if output is None:
                continue
            narrow = is_float(output) and output.element_size() < 4
            if narrow and name == "_to_copy" and all(v.op == "number" for v in part.flat):
                part = each(_rounded_to, part, output.dtype)
            elif narrow or output.is_complex():
                self.recorder.refuse(f"it computes in {output.dtype}, which dtype= is for")
            whole_storage = output.numel() * output.element_size() == storage_of(output).nbytes()
            is_new = storage_key(output) not in inputs and not operation._schema.is_mutable
            self.shadows.write(output, part, fresh=is_new or (whole_storage and part is not None))
            if self.recorder.axes and part is not None:
                any_size.check_result(self.shadows, name, output)
        return result

    def _sized_by_rule(self, values: Elements, weights: Tensor | None) -> Tensor:
        return self.shadows.tensor(values, torch.int64 if weights is None else weights.dtype)

    def _plain_answer(self, name: str, translated: list[Any], arguments: list[Any]) -> Any:
        """These give Python values, so each is a branch."""
        first = translated[0]
        if name == "equal":
            same_shape = first.shape == translated[1].shape
            return same_shape and self.recorder.decide(all_of(each(fn.same, *translated)).item())
        if name == "allclose":
            close = each(fn.close, numbers(first), numbers(translated[1]), *translated[2:4])
            if translated[4]:
                close = each(
                    lambda c, a, b: c | (fn.is_nan(a) & fn.is_nan(b)), close, *translated[:2]
                )
            return self.recorder.decide(all_of(close).item())
        value = first.item()
        if value.kind == "logical":
            return self.recorder.decide(value)
        if not is_float(arguments[0]):
            return self.recorder.decide_whole(value)
        if not self.shadows.tracks(arguments[0]):
            return torch.ops.aten._local_scalar_dense(arguments[0])
        return self.plain(value, "it passes a tensor where torch needs a plain number")

    def plain(self, value: Expr, complaint: str) -> float:
        """The float that stands for a known number."""
        if not value.closed or (
            math.isnan(nearest := ex.approximate(value)) and value is not ex.NAN
        ):
            self.recorder.refuse(complaint)
        if self.recorder.number(nearest) is not value:
            if constant(nearest).op == "number":  # It would pass for another number.
                self.recorder.refuse(complaint)
            self.recorder.meanings.setdefault(nearest, value)
        return nearest

    def _masked_write(self, arguments: list[Any]) -> Elements | None:
        """``x[mask] = value`` needs no branches."""
        target, indices, source, *accumulate = arguments
        if len(indices) != 1 or indices[0].dtype != torch.bool or source.dim() or any(accumulate):
            return None
        mask = self.shadows.read(indices[0])
        mask = mask.reshape((*mask.shape, *[1] * (target.dim() - mask.ndim)))
        return where(mask, self.shadows.read(source), self.shadows.read(target))

    def _decide_masks(self, name: str, arguments: list[Any]) -> None:
        """A mask sets the shape of the result, so each of its elements is a branch."""

        def decided(mask: Tensor) -> Tensor:
            if self.recorder.axes:
                self.recorder.refuse("it selects with a mask along an axis of any size")
            chosen = each(
                lambda v: self.recorder.decide(fn.as_condition(v)), self.shadows.read(mask)
            )
            return torch.from_numpy(chosen.astype(bool))

        if name in ("index", "index_put", "_index_put_impl"):
            arguments[1] = [
                part
                for index in arguments[1]
                for part in (
                    decided(index).nonzero().unbind(1)
                    if index is not None and index.dtype in (torch.bool, torch.uint8)
                    else [index]
                )
            ]
        elif name in ("nonzero", "masked_select"):
            arguments[-1] = decided(arguments[-1])
        elif name == "masked_scatter":
            arguments[1] = decided(arguments[1])

    def _on_whole_constants(self, operation: Any, name: str, arguments: Any, options: Any) -> Any:
        """An operation with no rule can still be run on known whole numbers."""
        if name == "masked_scatter":
            target, mask, source = arguments
            values = probing.moved(
                self.reader, _masked_scatter, name, [target, source], {"mask": mask}
            )
            return self._store(operation, name, arguments, operation(*arguments), values)
        if name == "masked_select":
            values = probing.moved(
                self.reader, operation, name, [arguments[0]], {"mask": arguments[1]}
            )
            return self.shadows.tensor(values, arguments[0].dtype)

        def actual(tensor: Tensor) -> Tensor:
            values = self.shadows.read(tensor)
            known = all(value.op in ("number", "truth") for value in values.flat)
            if is_float(tensor) or not known or operation._schema.is_mutable:
                self.recorder.refuse(f"it uses {name}, which has no translation")
            plain = each(lambda value: int(value.payload), values).astype(np.int64)
            return torch.from_numpy(plain).to(tensor.dtype)

        if name == "_pack_padded_sequence" and not self.recorder.axes:
            padded, lengths, batch_first = arguments
            settings = {"lengths": actual(lengths), "batch_first": batch_first}
            values = probing.moved(self.reader, _packed, name, [padded], settings)
            return self.shadows.tensor(values, padded.dtype), operation(padded, **settings)[1]
        arguments, options = tree_map_only(Tensor, actual, (arguments, options))
        result = operation(*arguments, **options)
        if any_size.involved(tensors_in([arguments, result])):
            any_size.refuse(name)
        return result

    def _random(self, operation: Any, name: str, arguments: list[Any], options: Any) -> Any:
        """A draw is any value that it could be, unless the claim has seeded the generator."""
        settings = tensors_in(arguments)[operation._schema.is_mutable or name.endswith("_like") :]
        if settings and name in ("normal", "multinomial") and not operation._schema.is_mutable:
            first, second, *_ = self.reader.arguments(operation, arguments, options)
            result = operation(*tree_map_only(Tensor, torch.ones_like, arguments), **options)
            if name == "normal":
                values = normal_draw(result.shape, first, second)
            else:
                values = categorical_draw(result.shape, first)
            return self._store(operation, name, arguments, result, values)
        if name not in DRAWS or (settings and name != "bernoulli"):
            self.recorder.refuse(f"it draws random numbers with {name}")
        for chance in (value for tensor in settings for value in self.shadows.read(tensor).flat):
            inside = ex.at_most(0, chance) & ex.at_most(chance, 1)
            self.recorder.require(inside, "bernoulli gets a probability outside [0, 1]")
        harmless = [torch.zeros_like(a) if any(a is s for s in settings) else a for a in arguments]
        result = operation(*harmless, **options)
        if seeded_by_claim(self.seed, options) and not settings:
            values = self.shadows.read(result.clone())
        else:
            bounds = [self.reader.amount(a) for a in arguments if isinstance(a, int | float)]
            values = free_draw(name, result.shape, bounds)
        return self._store(operation, name, arguments, result, values)


def _masked_scatter(target: Tensor, source: Tensor, mask: Tensor) -> Tensor:
    return target.masked_scatter(mask, source)


def _packed(padded: Tensor, lengths: Tensor, batch_first: bool) -> Tensor:
    return torch._pack_padded_sequence(padded, lengths, batch_first)[0]


def _rounded_to(value: Expr, dtype: torch.dtype) -> Expr:
    """A cast of a known number to a narrow type is an exact function of it."""
    nearest = torch.tensor(ex.approximate(value), dtype=torch.float64).to(dtype).item()
    return ex.number(Fraction(nearest)) if math.isfinite(nearest) else ex.special(nearest)
