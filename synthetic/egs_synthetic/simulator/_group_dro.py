"""The loss of :class:`egs.baselines.GroupDRO` for R runs at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from egs_synthetic._groups import Codes


class GroupMixture:
    """``groups`` has each stream's groups, and ``step_sizes`` is ``(R, 1, 1)``."""

    def __init__(self, groups: Sequence[Codes], step_sizes: Tensor) -> None:
        self._groups = torch.tensor(np.stack(groups), device=step_sizes.device)
        self._step_sizes = step_sizes
        sizes = np.array([each.max() + 1 for each in groups])
        self._names = torch.arange(sizes.max(), device=step_sizes.device).view(-1, 1)
        # A stream with fewer groups than its neighbours gives the others no weight.
        start = np.where(np.arange(sizes.max()) < sizes[:, None], 0, -np.inf)
        self._sharing = len(step_sizes) // len(groups)
        self._log_weights = step_sizes.new_tensor(start[..., None]).repeat_interleave(
            self._sharing, 0
        )

    def shares(self, losses: Tensor, rows: Tensor) -> Tensor:
        """Update the weights, and return each example's share of the loss. Both are (R, 1, B)."""
        groups = self._groups.take(rows).view(len(self._groups), 1, -1)
        members = (groups == self._names).to(losses.dtype)
        averaging = members / members.sum(-1, keepdim=True).clamp(min=1)
        averaging = averaging.repeat_interleave(self._sharing, 0)
        risks = averaging @ losses.mT
        self._log_weights = (self._log_weights + self._step_sizes * risks).log_softmax(1)
        return self._log_weights.exp().mT @ averaging
