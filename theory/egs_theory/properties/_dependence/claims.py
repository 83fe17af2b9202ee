"""How a claim about dependence is decided, and the claims of causality and batch independence."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from egs_theory._engine import ClaimError, Coverage, Outcome, SelfSettling
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory.properties._dependence.flow import Flow
from egs_theory.properties._dependence.labels import CONSTANT, HARMLESS, laid
from egs_theory.properties._dependence.leaks import Leak, Order, entry, picture
from egs_theory.properties._dependence.search import MOST_TRIALS, Search
from egs_theory.properties._running.subject import Example, Subject


class Dependence(SelfSettling):
    unit = "position"

    def __init__(self, function: Any, x: Any, mask: Tensor | None = None) -> None:
        self.function, self.example, self.mask = function, Example(x), mask

    @abstractmethod
    def positions(self, tensor: Tensor) -> Tensor | None:
        """The position of each element, ready to broadcast, if the tensor has positions."""

    @abstractmethod
    def sources(self) -> list[list[Tensor]]:
        """For each order, the labels of the inputs."""

    @abstractmethod
    def limits(self, subject: Subject, outputs: list[Tensor], flow: Flow) -> list[list[Tensor]]:
        """For each order, the highest label that may reach each output."""

    def doubt(self, subject: Subject) -> str | None:
        """Why labels that keep to the limits may still not prove the claim."""
        return None

    @abstractmethod
    def changed(self, order: int, cut: int) -> tuple[str, Tensor]:
        """The inputs above the cut in words, and a mark for each position that is not."""

    def decide(self, examples: int, clock: Clock) -> Outcome:
        outcome = self._decided(examples, clock, held={})
        others = 0 < len(self.example.masks) < len(self.example.tensors)
        if outcome.verdict == "undecided" and not outcome.failed and others:
            # Libraries branch on their masks, for instance to skip one that is all ones.
            with suppress(OutOfTime):
                narrower = self._decided(1, clock, held=self.example.masks)
                return narrower if narrower or narrower.failed else outcome
        return outcome

    def _decided(self, examples: int, clock: Clock, held: dict[int, str]) -> Outcome:
        """The inputs whose numbers are in ``held`` keep the example's values."""
        subject = Subject(self.function, self.example, self.mask)
        sources = [
            [torch.tensor(CONSTANT) if n in held else labels for n, labels in enumerate(order)]
            for order in self.sources()
        ]
        flow, outputs = subject.first_proof(lambda: Flow(sources))
        if flow.selections.made:  # That run took every row, so these are not the real outputs.
            outputs = subject.run(self.example.tensors)
        orders = list(map(Order, sources, self.limits(subject, outputs, flow)))
        suspects = [] if flow.ended else _suspect_cuts(orders, flow)
        search = Search(subject, orders)
        if flow.ended or suspects or flow.selections.made:
            count = min(examples, MOST_TRIALS if flow.ended or suspects else 4)
            leak = search.widely(suspects, count, clock.share(0.6))
        else:
            leak = search.beside_a_proof(outputs, flow)
        if leak is not None:
            return self._refuted(subject, leak, orders, flow)
        tested = Coverage(cases=search.cases)
        if suspects and (faint := self._faint_leak(search, suspects, flow, clock)) is not None:
            return replace(faint, coverage=tested)
        if flow.ended:
            reason = f"No leak was found, but there is no proof, because {flow.ended}."
            place = flow.site and str(flow.site)
            return Outcome("undecided", reason + self._advice(), coverage=tested, place=place)
        if suspects:
            mixed = f" These operations have no rule: {', '.join(flow.mixed)}." * bool(flow.mixed)
            reason = f"A leak could not be ruled out, but no input that was tried shows one.{mixed}"
            return Outcome("undecided", reason, coverage=tested)
        if not any(labels.any() for labels in flow.reached[0]):
            reason = "No output depends on the inputs at all. Does the function use its argument?"
            return Outcome("undecided", reason, coverage=tested)
        if not search.cases:
            return Outcome("undecided", "The function raises on inputs other than the example.")
        if doubt := self.doubt(subject):
            return Outcome("undecided", doubt, coverage=tested)
        return Outcome("true", self.statement, coverage=Coverage(scope=self._scope(flow, held)))

    def _faint_leak(
        self, search: Search, suspects: list[tuple[int, int]], flow: Flow, clock: Clock
    ) -> Outcome | None:
        """With small initial weights, rounding can swallow a leak that training will enlarge."""
        search.subject.wide = True
        if (leak := search.widely(suspects, 4, clock.share(0.5))) is None:
            return None
        found = self._refuted(search.subject, leak, search.orders, flow)
        reason = f"There is a leak, which rounding hides except in float64. {found.reason}"
        return replace(
            found, verdict="undecided", reason=reason, counterexample=None,
            candidate=found.counterexample,
        )  # fmt: skip

    def _advice(self) -> str:
        several = len(self.example.tensors) > 1
        return " To hold an input such as a mask fixed, put it inside the function." * several

    def _scope(self, flow: Flow, held: dict[int, str]) -> str:
        sentences = [self.example.scope]
        sentences += [f"But {name} is the one given." for name in held.values()]
        if self.mask is not None:
            sentences.append("The mask is the one given.")
        for number, tensor in enumerate(self.example.tensors):
            if self.positions(tensor) is None and number not in held:
                shape = tuple(tensor.shape)
                sentences.append(f"The input of shape {shape} has no {self.unit}s, and is shared.")
        if any(labels.assumes_finite for labels in flow.orders):
            sentences.append("It assumes that masked values are finite.")
        if any(labels.assumes_nonzero for labels in flow.orders):
            sentences.append("It assumes that a row with masked values is not divided by zero.")
        if (bound := min(labels.bound for labels in flow.orders)) < float("inf"):
            sentences.append(f"It assumes that scores, before masking, stay within ±{bound:g}.")
        return " ".join(sentences)

    def _refuted(self, subject: Subject, leak: Leak, orders: list[Order], flow: Flow) -> Outcome:
        words, kept = self.changed(leak.order, leak.cut)
        inputs = {"x": leak.inputs, "changed": leak.changed}
        found = {name: self.example.holding(tensors) for name, tensors in inputs.items()}
        if self.mask is not None:
            found["mask"] = self.mask
        outcome = Outcome("false", f"Changing {words} changes {leak.difference}.", found)
        with suppress(OutOfTime, Exception):  # The refutation stands without its explanation.
            site = entry(subject, leak, kept, orders[leak.order]) or flow.site
            outcome = replace(outcome, place=site and str(site))
            drawing = picture(subject, leak, orders, self.positions, self.unit)
            outcome = replace(outcome, picture=drawing)
        return outcome


def _suspect_cuts(orders: list[Order], flow: Flow) -> list[tuple[int, int]]:
    """The orders and cuts at which some output is reached by more than its limit."""
    suspects = []
    for number, (order, reached) in enumerate(zip(orders, flow.reached, strict=True)):
        exceeded: set[int] = set()
        for labels, limits in zip(reached, order.limits, strict=True):
            if labels.numel():
                free = [dim for dim, size in enumerate(limits.shape) if size == 1]
                highest = (labels.amax(free, keepdim=True) if free else labels).cpu()
                exceeded.update(limits.expand_as(highest)[highest > limits].tolist())
        cuts = [cut for cut in order.cuts() if cut in exceeded] or order.cuts() * bool(exceeded)
        suspects += [(number, cut) for cut in cuts]
    return suspects


class Along(Dependence):
    """Dependence along one dimension: on earlier positions only, or on no other at all."""

    def __init__(self, function: Any, x: Any, dim: int, *, both_ways: bool) -> None:
        super().__init__(function, x)
        self.dim, self.both_ways = dim, both_ways
        self.unit = "row" if both_ways else "position"
        shape = tuple(self.example.tensors[0].shape)
        if not (isinstance(dim, int) and -len(shape) <= dim < len(shape)) or shape[dim] < 2:
            raise ClaimError(
                f"The example needs at least two {self.unit}s along dim={dim}, "
                f"but its shape is {shape}."
            )
        self.length = shape[dim]

    @property
    def statement(self) -> str:
        if self.both_ways:
            return "No row's output depends on another row."
        return "No output position depends on a later input position."

    def positions(self, tensor: Tensor) -> Tensor | None:
        if not -tensor.dim() <= self.dim < tensor.dim() or tensor.shape[self.dim] != self.length:
            return None
        return laid(torch.arange(self.length), tensor.dim(), (self.dim % tensor.dim(),))

    def _labels(self, tensors: list[Tensor]) -> list[list[Tensor]]:
        places = [self.positions(tensor) for tensor in tensors]
        shared = torch.tensor(HARMLESS)
        rising = [shared if place is None else place + 1 for place in places]
        falling = [shared if place is None else self.length - place for place in places]
        return [rising, falling] if self.both_ways else [rising]

    def sources(self) -> list[list[Tensor]]:
        return self._labels(self.example.tensors)

    def limits(self, subject: Subject, outputs: list[Tensor], flow: Flow) -> list[list[Tensor]]:
        for output in outputs:
            if self.positions(output) is None:
                raise ClaimError(
                    f"The input has {self.length} {self.unit}s along dim={self.dim}, but an output "
                    f"has the shape {tuple(output.shape)}. Return only outputs with the same "
                    f"{self.unit}s along that dimension."
                )
        return self._labels(outputs)

    def changed(self, order: int, cut: int) -> tuple[str, Tensor]:
        first, last = (0, self.length - cut - 1) if order else (cut, self.length - 1)
        span = f"{self.unit}s {first} to {last}" if first < last else f"{self.unit} {first}"
        places = torch.arange(self.length)
        return f"the input at {span}", (places < first) | (places > last)
