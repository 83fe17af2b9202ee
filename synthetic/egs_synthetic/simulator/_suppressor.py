"""Algorithm 1 for R runs at once, each with settings of its own."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from egs import functional, rules
from egs_synthetic.simulator._draws import Draws
from egs_synthetic.simulator._runs import Run, Suppression

_OFF = Suppression(alpha=0, q=0, gate="uniform")


class Suppressor:
    """``weight`` is ``(R, C, D)``, and each of ``draws`` serves as many consecutive runs."""

    def __init__(self, runs: Sequence[Run], draws: Sequence[Draws], weight: Tensor) -> None:
        self._weight, self._draws = weight, draws
        settings = [run.egs or _OFF for run in runs]

        def column(name: str) -> Tensor:
            return weight.new_tensor([getattr(each, name) for each in settings]).view(-1, 1, 1)

        self._alpha, self._beta = column("alpha"), column("beta")
        self._global_decay, self._follows = column("global_decay"), column("follow_lr")
        self._centered = any(each.centered for each in settings) and column("centered").bool()
        self._starts = [run.egs.warmup_epochs if run.egs else run.training.epochs for run in runs]
        self.watched = weight.new_tensor([run.egs is not None for run in runs]).view(-1, 1, 1)
        self.needed = any(run.egs for run in runs)
        self.energy, self.gate, self._noise = (torch.zeros_like(weight) for _ in range(3))
        self._previous, self._was_active = torch.zeros_like(weight), torch.zeros_like(self.watched)

        # A gate that never moves is set once. The others are ranked together by rule and q.
        moving = defaultdict(list)
        for row, (run, each) in enumerate(zip(runs, settings, strict=True)):
            if each.rule == "oracle":
                self.gate[row] = weight.new_tensor(run.spurious_links())
            elif each.rule == "uniform":
                self.gate[row] = rules.uniform_share(each.q, run.head_width)
            else:
                moving[each.rule, each.q].append(row)
        self._moving = [self._group(rule, q, rows) for (rule, q), rows in moving.items()]
        self._random = any(rule == "random" for rule, _ in moving)

    def _group(self, name: str, q: float, runs: list[int]) -> tuple[rules.Gate, Tensor]:
        rows = torch.tensor(runs, device=self._weight.device)
        rule = rules.random_gate(lambda _: self._noise[rows]) if name == "random" else name
        return rules.Gate(rule, q, self._weight.shape[-1]), rows

    def start_epoch(self, epoch: int) -> None:
        active = [epoch >= start for start in self._starts]
        self.decaying = any(active)
        self.active = self._weight.new_tensor(active).view(-1, 1, 1)
        self.gate_total = torch.zeros_like(self._weight)
        self.energy_total = torch.zeros_like(self._weight)
        # As in egs.diagnostics: the gated links of steps that follow a gate, and the ones kept.
        self.compared, self.kept = torch.zeros_like(self._weight), torch.zeros_like(self._weight)

    def step(self, sums: Tensor, counts: Tensor, lr_factor: float) -> None:
        """Eqs. 4 to 8, from a batch's :func:`egs.functional.class_sums`."""
        weight = self._weight
        self.energy = functional.next_energy(
            weight, self.energy, sums, counts, self._beta, self._centered
        )
        self.energy_total += self.energy
        if self._random:
            # Drawn during warm-up too, so that a neighbour's warm-up cannot shift the stream.
            self._noise = self._random_scores()
        if not self.decaying:
            return
        for gate_of, rows in self._moving:
            gate = gate_of(self.energy.index_select(0, rows))
            self.gate.index_copy_(0, rows, gate.to(weight.dtype))
        self.gate_total += self.gate
        self.compared.addcmul_(self.gate, self._was_active)
        self.kept += torch.minimum(self.gate, self._previous)
        torch.mul(self.gate, self.active, out=self._previous)
        self._was_active = self.active
        alpha = self._alpha * self.active * (1 + self._follows * (lr_factor - 1))
        functional.decay(weight, self.gate, alpha, self._global_decay, out=weight)

    def _random_scores(self) -> Tensor:
        scores = self._weight.new_tensor(np.stack([draws.gate_scores() for draws in self._draws]))
        return scores.repeat_interleave(len(self._weight) // len(scores), 0)
