"""A quick sample of each benchmark."""

import runpy
from pathlib import Path

import pytest
import torch

from egs_theory.properties._dependence import rules

pytestmark = pytest.mark.slow
OPERATIONS = """add mul where masked_fill gather scatter index_put index_add cumsum softmax topk cat
matmul baddbmm roll tril nn.functional.conv1d nn.functional.conv_transpose2d nn.functional.embedding
nn.functional.max_pool2d nn.functional.layer_norm nn.functional.batch_norm nn.functional.group_norm
nn.functional.scaled_dot_product_attention"""


@pytest.fixture
def benchmark(monkeypatch):
    folder = Path(__file__).parents[3] / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    return lambda name: runpy.run_path(str(folder / f"property_{name}.py"))


def test_the_rules_agree_with_torch(benchmark):
    pytest.importorskip("expecttest")  # Torch's database of operations imports it.
    result = benchmark("rules")["sweep"](3, OPERATIONS.split())
    assert result["checks"]["followed"] > 150
    assert not result["wrong"]


def test_the_check_of_the_rules_can_fail(benchmark, monkeypatch):
    monkeypatch.setitem(rules.RULES, "cumsum", rules.pointwise)
    x = torch.randn(40)
    assert "wrong" in {
        benchmark("rules")["check"](lambda x: x.cumsum(0), [x], s) for s in (0, 2, 4)
    }


@pytest.mark.parametrize(
    ("name", "verdicts"), [("mixtral", ["true"] * 3), ("mobilebert", ["true", "false"])]
)
def test_models_from_transformers(benchmark, name, verdicts):
    survey = benchmark("survey")
    rows = [survey["decide"](case) for case in survey["cases_of"](name, 2)]
    assert [(row["verdict"], row["audit"]) for row in rows] == [(v, "right") for v in verdicts]
