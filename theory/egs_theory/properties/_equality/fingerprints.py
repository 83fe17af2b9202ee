"""Evaluates a function at a random point, exactly, modulo a prime.

Sums, products and moves keep their meaning, so any reshaping, fusing, splitting or reordering of
them gives the same fingerprint. Every other operation is an unknown function of its arguments. Two
different polynomials of degree d agree at a random point with a chance of at most d in the prime.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from egs_theory.properties._equality.definitions import DEFINITIONS
from egs_theory.properties._equality.field import MASKED, Field, digest
from egs_theory.properties._equality.gaps import Gaps
from egs_theory.properties._running.calls import UNINITIALISED, Call, storage_of, tensors_in
from egs_theory.properties._running.kinds import MOVES, is_pointwise
from egs_theory.properties._running.rounding import gaps, largest
from egs_theory.properties._running.shadows import Shadows
from egs_theory.properties._running.state import State
from egs_theory.properties._running.watch import Proof, Unfollowed


class Fingerprints(Proof):
    def __init__(self, field: Field, gaps: Gaps | None = None) -> None:
        super().__init__()
        self.field, self.gaps, self.shadows = field, gaps, Shadows(torch.int64)
        self._types: WeakKeyDictionary[Any, torch.dtype] = WeakKeyDictionary()
        self._early: list[Tensor] = []

    @contextmanager
    def watching(self, state: State, inputs: list[Tensor]) -> Iterator[None]:
        for number, tensor in enumerate(inputs):
            self._write(tensor, self.field.anything(("input", number), tensor))
        with super().watching(state, inputs):
            yield

    def _write(self, tensor: Tensor, values: Tensor) -> None:
        self._require_one_type(tensor)
        self.shadows.write(tensor, values)

    def _require_one_type(self, tensor: Tensor) -> None:
        known = self._types.setdefault(tensor.untyped_storage(), tensor.dtype)
        if known != tensor.dtype or tensor.is_complex():
            raise Unfollowed("the code uses complex numbers, or reads memory as another type")

    def of(self, value: Any, like: Tensor | None = None) -> Tensor:
        """A Python number is first rounded to the type in which torch will use it."""
        if not isinstance(value, Tensor):
            wide = like is not None and like.dtype == torch.float64
            whole = like is None or not like.is_floating_point()
            dtype = torch.float64 if wide or whole else torch.float32
            return self.field.of(torch.tensor(value, dtype=dtype))
        self._require_one_type(value)
        return self.shadows.read(value) if value in self.shadows else self.field.of(value)

    def before(self, call: Call) -> None:
        if call.draws:
            raise Unfollowed("the code draws random numbers")
        if call.outs and set(map(storage_of, call.inputs)) & set(map(storage_of, call.written)):
            raise Unfollowed(f"{call.name} writes over its own argument")
        if len(call.written) > 1:
            raise Unfollowed(f"{call.name} writes several tensors")
        for tensor in call.written:  # The rest of this memory keeps its constants.
            if tensor not in self.shadows and tensor.numel():
                size = tensor.untyped_storage().nbytes() // tensor.element_size()
                whole = tensor.as_strided((size,), (1,), 0)
                self._write(whole, self.field.of(whole))
        if call.in_place:
            self._early = self._evaluate(call)

    def after(self, call: Call) -> None:
        if call.op is torch.ops.aten.mul.Tensor and sum(t.is_complex() for t in call.inputs) == 2:
            pairs = (self._number(torch.view_as_real(z)).unbind(-1) for z in call.args)
            (a, b), (c, d) = pairs  # As in rotary embeddings
            product = torch.stack([a * c - b * d, a * d + b * c], -1) % self.field.prime
            self._write(torch.view_as_real(call.out), product)
            return
        results = self._early if call.in_place else self._evaluate(call)
        for tensor, result in zip(call.outputs, results, strict=True):
            self._write(tensor, result)
        if self.gaps is not None and (adopted := self.gaps.follow(call, self.of)) is not None:
            self._write(call.out, adopted)

    def _evaluate(self, call: Call) -> list[Tensor]:
        if self.gaps is not None:
            self.gaps.prepare(call, self.of)
        if call.name in UNINITIALISED:
            return [self._nothing_known(call.out)]
        known = self._defined(call) if call.name in DEFINITIONS else self._exactly(call)
        if known is not None and call.name != "native_layer_norm":
            return [known, *map(self._nothing_known, call.outputs[1:])]
        # It is an unknown function of everything that it is given.
        given = {name: value for name, value in call.named.items() if name not in call.outs}
        name = call.name, [out.dtype for out in call.outputs]
        if is_pointwise(call) and len(call.outputs) == 1:
            operands = [self._number(tensor) for tensor in call.inputs]
            settings = tree_map_only(Tensor, lambda tensor: tensor.dtype, given)
            return [self.field.unknown((name, settings), *operands)]
        settings = tree_map_only(Tensor, lambda t: (t.dtype, digest(self._number(t))), given)
        results = [
            self.field.anything((name, settings, number), out)
            for number, out in enumerate(call.outputs)
        ]
        return results if known is None else [known, *results[1:]]

    def _nothing_known(self, like: Tensor) -> Tensor:
        return self.field.anything(("once", next(_OCCASIONS)), like)

    def _number(self, value: Any, like: Tensor | None = None) -> Tensor:
        values = self.of(value, like)
        if (values == MASKED).any():
            raise Unfollowed("the code computes with an infinite mask, other than in a softmax")
        return values

    def _defined(self, call: Call) -> Tensor | None:
        if not call.out.is_floating_point() or call.outs:
            return None
        with self:
            result = DEFINITIONS[call.name](call)
        if result.shape != call.out.shape or result.dtype != call.out.dtype:
            return None
        tolerance = torch.finfo(result.dtype).eps ** 0.5 * largest(result)
        if not call.in_place and result.numel() and gaps(result, call.out).max() > tolerance:
            return None
        return self.of(result)

    def _exactly(self, call: Call) -> Tensor | None:
        """The result, for the operations whose meaning carries over to the field."""
        name, out, field = call.name, call.out, self.field
        first, prime = call.args[0], field.prime

        def number(value: Any) -> Tensor:
            return self._number(value, out)

        if name in ("clone", "_to_copy", "copy"):
            source = call["src"] if name == "copy" else first
            if _loses_nothing(source.dtype, out.dtype):
                return self.of(source)
            return field.unknown(("cast", out.dtype), number(source))
        if name in ("zero", "fill") and not self._any_varies(call.inputs[1:]):
            return self.of(torch.full((), call["value"] or 0, dtype=out.dtype))
        if name in ("where", "masked_fill"):
            condition, then = (
                call["condition" if name == "where" else "mask"],
                call["self" if name == "where" else "value"],
            )
            otherwise = call["other" if name == "where" else "self"]
            if condition in self.shadows:
                return field.unknown(
                    ("where", out.dtype), *map(number, (condition, then, otherwise))
                )
            return torch.where(condition, self.of(then, out), self.of(otherwise, out))
        if name == "embedding" and call["indices"] in self.shadows:
            columns = torch.arange(out.shape[-1], device=out.device)
            table = "row of", digest(number(first))
            return field.unknown(table, number(call["indices"])[..., None], columns)
        if name in MOVES or name in _PICKS:
            return self._moved(call)
        if not out.is_floating_point():  # Whole numbers overflow.
            return None
        if name in ("add", "sub"):
            other = self.of(call["other"], out) if name == "add" and call["alpha"] == 1 else None
            if other is None:
                sign = call["alpha"] if name == "add" else -call["alpha"]
                other = number(call["other"]) * number(sign) % prime
            own = self.of(first, out)
            return ((own + other) % prime).masked_fill((own == MASKED) | (other == MASKED), MASKED)
        if name in ("mul", "neg"):
            return number(first) * number(-1 if name == "neg" else call["other"]) % prime
        if name == "reciprocal" or (name == "div" and call["rounding_mode"] is None):
            top, bottom = call.args[:2] if name == "div" else (1, first)
            if isinstance(bottom, Tensor) and bottom in self.shadows:
                return number(top) * field.unknown("reciprocal", number(bottom)) % prime
            return number(top) * number(1 / bottom) % prime
        if name in ("pow", "sqrt") and isinstance(first, Tensor):
            return self._power(number(first), 0.5 if name == "sqrt" else call["exponent"])
        if name == "exp":
            exponent = self.of(first)
            return field.unknown("exp", exponent).masked_fill(exponent == MASKED, 0)
        if name in ("sum", "mean", "cumsum") and _loses_nothing(first.dtype, out.dtype):
            if name == "cumsum":
                return number(first).cumsum(call["dim"]) % prime
            total = number(first).sum(call["dim"] or None).reshape(out.shape) % prime
            return total if name == "sum" else total * number(out.numel() / first.numel()) % prime
        if name == "amax" or (name == "max" and call["dim"] is not None):
            values, dims = self.of(first), call["dim"] if call["dim"] != [] else None
            if (values == MASKED).all(dims).any():
                raise Unfollowed("a whole row is masked")
            members = field.unknown("member", values).masked_fill(values == MASKED, 0)
            return field.unknown("max", members.sum(dims).reshape(out.shape))
        if name in ("mm", "bmm", "mv", "dot"):
            return field.bilinear(torch.matmul, number(first), number(call.args[1]))
        if name == "convolution" and first.is_cpu:  # Other devices' algorithms are not exact.

            def convolve(x: Tensor, weight: Tensor) -> Tensor:
                return torch.convolution(x, weight, None, *call.args[3:])

            total = field.bilinear(convolve, number(first), number(call["weight"]))
            bias = 0 if call["bias"] is None else call["bias"][(..., *[None] * (out.dim() - 2))]
            return (total + number(bias)) % prime
        return None

    def _power(self, base: Tensor, exponent: Any) -> Tensor | None:
        if isinstance(exponent, Tensor) or abs(exponent) not in (0.5, *range(1, 9)):
            return None
        result = self.field.unknown("sqrt", base) if abs(exponent) == 0.5 else base
        for _ in range(int(abs(exponent)) - 1):
            result = result * base % self.field.prime
        return self.field.unknown("reciprocal", result) if exponent < 0 else result

    def _moved(self, call: Call) -> Tensor | None:
        """Move the fingerprints as the elements were moved, if constants say where to."""
        named = {name: value for name, value in call.named.items() if name not in call.outs}
        indices = {name: named[name] for name in ("index", "indices") if name in named}
        data = list(tensors_in([value for name, value in named.items() if name not in indices]))
        if self._any_varies(tensors_in(indices)):
            return None
        if not all(_loses_nothing(tensor.dtype, call.out.dtype) for tensor in data):
            return None
        for name in named.keys() - indices.keys():
            named[name] = tree_map_only(Tensor, lambda t: self.of(t).double(), named[name])
        if "value" in named:
            named["value"] = float(self.of(torch.full((), named["value"], dtype=call.out.dtype)))
        return getattr(torch.ops.aten, call.name)(**named).long()  # type: ignore[no-any-return]

    def returned(self, outputs: list[Tensor]) -> None:
        super().returned(outputs)
        try:
            self.results = [] if self.ended else [self._number(output) for output in outputs]
        except Unfollowed as reason:
            self.end(str(reason), here=False)


_OCCASIONS = count()
_PICKS = {"index", "index_select", "gather", "embedding"}


def _loses_nothing(source: torch.dtype, target: torch.dtype) -> bool:
    widens = target.is_floating_point and torch.promote_types(source, target) == target
    return source == target or (widens and (source.is_floating_point or source == torch.bool))
