"""Experts that are run in a loop, each on the rows that chose it."""

import pytest
import torch
import torch.nn.functional as F

from egs_theory import properties, settle

X = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))
EXPERTS = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(1))


def by_numbers(x):
    rows = x.flatten(0, 1)
    weights, chosen = rows[:, :3].softmax(-1).topk(2)
    y = torch.zeros_like(rows)
    for number, expert in enumerate(EXPERTS):
        rank, row = torch.where(F.one_hot(chosen, 3).permute(2, 1, 0)[number])
        y.index_add_(
            0, row, F.silu(rows[None, row].reshape(-1, 4) @ expert) * weights[row, rank, None]
        )
    return y.view(x.shape)


def by_masks(x, work=lambda rows: F.layer_norm(rows, (4,)), deciding=lambda x: x):
    y, chosen = torch.zeros_like(x), deciding(x)[..., :2].argmax(-1)
    for number, expert in enumerate(EXPERTS):
        y[chosen == number] += work(F.linear(x[chosen == number], expert, expert[0]))
    return y


def decide(claim):
    return settle(claim, timeout=600, examples=1)


@pytest.mark.parametrize("f", [by_numbers, by_masks])
def test_a_loop_over_experts_is_proved(f):
    assert decide(properties.causal(f, X))
    assert decide(properties.batch_independent(f, X))


ACROSS_ROWS = {
    "length": lambda rows: rows * len(rows),
    "shape": lambda rows: rows * rows.shape[0],
    "mean": lambda rows: rows.mean(0),
    "softmax": lambda rows: rows.softmax(0),
    "running sum": lambda rows: rows.cumsum(0),
    "products": lambda rows: rows @ rows.T @ rows,
    "flip": lambda rows: rows.flip(0),
    "first row": lambda rows: rows[:1],
    "ones": lambda rows: torch.ones_like(rows).sum(),
    "expanded": lambda rows: torch.ones(4).expand_as(rows).sum(),
    "broadcast": lambda rows: torch.broadcast_tensors(torch.ones(4), rows)[0].sum(),
    "unbound": lambda rows: len(rows.unbind()),
    "squeezed": lambda rows: rows.squeeze(),
}


@pytest.mark.parametrize("use", ACROSS_ROWS.values(), ids=ACROSS_ROWS)
def test_any_other_use_of_selected_rows_ends_the_proof(use):
    def work(rows):
        return rows + (use(rows) > 1e30)  # No test would show it.

    outcome = decide(properties.batch_independent(lambda x: by_masks(x, work), X))
    assert "rows" in outcome.reason
    assert outcome.verdict == "undecided"


def test_what_decides_the_selection_reaches_the_rows():
    def rarely_ahead(x):
        return by_masks(x, deciding=lambda x: x + (x.flip(1) > 1e30))

    assert "could not be ruled out" in decide(properties.causal(rarely_ahead, X)).reason


def test_rows_that_go_back_under_another_mask_are_not_proved():
    def f(x):
        y, taken = x.clone(), x[..., 0] > -1e30
        rows = x[taken]
        taken.copy_(taken.flip(1))
        y[taken] = rows
        return y

    assert "rows that the inputs select" in decide(properties.causal(f, X)).reason
