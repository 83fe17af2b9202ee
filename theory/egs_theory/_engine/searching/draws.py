"""Inputs to test a claim on: ties, zeros, simplices, and very large and very small numbers."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from egs_theory._engine.claim import Draw
from egs_theory._engine.formulas.sampled import Array
from egs_theory._engine.parameters import Parameter
from egs_theory._engine.sizes import Size

Recipe: TypeAlias = dict[str, tuple[str, str]]  # For each parameter, a style and a twist

_MILD = ["ordinary", "ordinary", "whole", "quarters", "simplex", "unit"]
_STYLES = [*_MILD, "whole", "scaled", "scaled", "mixed", "mentioned", "offset", "one-hot"]
_TWISTS = [*["none"] * 6, "positive", "positive", "negative", "tied", "sorted", "sparse", "copy"]


class Drawer:
    """Seeded. It returns to the recipes whose draws have met the claim's premises."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        mentioned: Iterable[float],
        exponents: tuple[int, int] = (-12, 12),
    ) -> None:
        self.parameters, self.exponents = parameters, exponents
        self.mentioned = np.array([0, 1, *mentioned], float)
        self.generator = np.random.default_rng(0)
        self.fruitful: list[Recipe] = []
        self.cases, self.smallest, self.largest = 0, math.inf, 0.0

    def restart(self, size: Size, count: int) -> None:
        """A stage draws the same numbers, however far the one before it got in its time."""
        self.generator = np.random.default_rng([count, *size.values()])

    def _one_of(self, options: list[str]) -> str:
        return options[int(self.generator.random() * len(options))]

    def recipe(self, *, mild: bool = False) -> Recipe:
        styles, chance = _MILD if mild else _STYLES, self.generator.random()
        if self.fruitful and chance < 0.4 and not mild:
            return self.fruitful[self.generator.integers(len(self.fruitful))]
        if chance < 0.6:
            return dict.fromkeys(self.parameters, (self._one_of(styles), self._one_of(_TWISTS)))
        return {name: (self._one_of(styles), self._one_of(_TWISTS)) for name in self.parameters}

    def note(self, recipe: Recipe, draw: Draw) -> None:
        """Count a draw that met the premises."""
        self.cases += 1
        self.fruitful.append(recipe)
        for name, values in draw.items():
            sizes = np.abs(values[values != 0])
            if sizes.size and self.parameters[name].kind == "real":
                self.smallest = min(self.smallest, float(sizes.min()))
                self.largest = max(self.largest, float(sizes.max()))

    def draw(self, size: Size, recipe: Recipe) -> Draw:
        drawn: Draw = {}
        for name, parameter in self.parameters.items():
            style, twist = recipe[name]
            shape = parameter.shape(size)
            values = self._twisted(self._styled(style, shape or (1,), size), twist).reshape(shape)
            twins = [other for other in drawn.values() if other.shape == shape]
            if twist == "copy" and twins:
                values = twins[-1]
            drawn[name] = np.asarray(self._in_range(values, parameter, size) + 0.0)
        return drawn

    def filled(self, size: Size, number: float) -> Draw:
        """Each element is ``number``, if that is in its range."""
        return {
            name: np.asarray(self._in_range(np.full(p.shape(size), float(number)), p, size))
            for name, p in self.parameters.items()
        }

    def nudged(self, draw: Draw, *, keeping_ties: bool = False) -> Draw:
        """A draw close by, at which ties and cancellations are gone, or else only its scale is."""
        scale = self.generator.uniform(0.5, 1) if keeping_ties else None

        def moved(name: str, values: Array) -> Array:
            parameter = self.parameters[name]
            if parameter.kind != "real" or parameter.domain.only_ends:
                return values
            if scale is not None:
                return np.asarray(values * scale)
            shift = self.generator.uniform(0.001, 0.01, values.shape)
            return np.asarray(np.where(values == 0, shift, values * (1 - shift)))

        return {name: moved(name, values) for name, values in draw.items()}

    def mention(self, numbers: Iterable[float]) -> None:
        """Draw near these too."""
        usable = [number for number in numbers if 0 < abs(number) < 1e300]
        self.mentioned = np.unique([*self.mentioned, *usable[:20]])

    def _styled(self, style: str, shape: tuple[int, ...], size: Size) -> Array:
        generator = self.generator
        match style:
            case "whole":
                return generator.integers(-2, 4, shape).astype(float)
            case "wide":
                return np.rint(generator.normal(0, 1000, shape)) / 100
            case "quarters":
                return generator.integers(-8, 9, shape) / 4
            case "unit":
                return generator.integers(1, 100, shape) / 100
            case "one-hot":
                places = generator.integers(shape[-1], size=shape[:-1])
                return np.asarray(places[..., None] == np.arange(shape[-1]), float)
            case "simplex":  # In binary fractions, so that each row sums to exactly 1.
                parts = 2 ** (shape[-1].bit_length() + 3)
                shares = generator.dirichlet(np.ones(shape[-1]), shape[:-1])
                return np.asarray((1 + generator.multinomial(parts - shape[-1], shares)) / parts)
            case "mentioned":
                near = generator.choice(self.mentioned, shape) * generator.choice([1, 1, -1], shape)
                return np.asarray(near * generator.choice([1, 1, 1, 0.5, 2], shape))
            case "offset":
                centre = 10.0 ** generator.integers(1, min(self.exponents[1], 9) + 1)
                return np.asarray(centre + generator.integers(-8, 9, shape) / 4)
            case "scaled" | "mixed":
                low, high = self.exponents if generator.random() < 0.5 else (-4, 3)
                exponent = generator.integers(low, high + 1, shape if style == "mixed" else None)
                digits = generator.integers(-9, 10, shape).astype(float)
                scale = 10.0 ** np.abs(exponent)
                return np.asarray(np.where(exponent < 0, digits / scale, digits * scale))
        return np.rint(generator.normal(0, 1500, shape)) / 1000

    def _twisted(self, values: Array, twist: str) -> Array:
        match twist:
            case "positive" | "negative":
                sizes = np.where(values == 0, 1, np.abs(values))
                return np.asarray(sizes if twist == "positive" else -sizes)
            case "tied":
                return np.broadcast_to(values[..., :1], values.shape)
            case "zero":
                return np.zeros_like(values)
            case "sorted":
                return np.sort(values)
            case "sparse":
                return np.where(self.generator.random(values.shape) < 0.5, 0, values)
        return values

    def _in_range(self, values: Array, parameter: Parameter, size: Size) -> Array:
        domain = parameter.domain
        if parameter.kind == "logical" or domain.only_ends:
            return np.asarray(values > self.generator.choice([0, 0.5]), float)
        if parameter.kind == "whole":
            limit = size[parameter.below] if isinstance(parameter.below, str) else parameter.below
            if limit is None and self.generator.random() < 0.5:  # It may be meant as labels.
                limit = int(self.generator.choice([2, *size.values()]))
            if limit is not None:
                return np.asarray(self.generator.integers(limit, size=values.shape), float)
            widest = (
                10**6
                if parameter.dtype is None
                else min(10**6, 2 ** (8 * parameter.dtype.itemsize - 1) - 1)
            )
            values = np.clip(np.rint(values), -widest, widest)
            values = np.abs(values) if parameter.dtype and not parameter.dtype.is_signed else values
        if domain.low is not None:
            values = np.abs(values)
        if domain.high is not None:
            near_one = 1 - 10.0 ** -np.minimum(np.ceil(np.log10(np.maximum(values, 1))), 9)
            values = np.where(
                values > 1, np.where(values > 9, near_one, values / 10), values
            ).round(15)
        if domain.strict:
            values = np.where((values == 0) | (values == domain.high), 0.5, values)
        return values
