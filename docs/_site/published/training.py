"""What EGS costs, and what it does to real features and real images."""

import json
from collections.abc import Sequence
from statistics import mean
from typing import Any

from published.files import ROOT, Figures, Rows, benchmark, mean_and_sd, points, read, report


def step_cost() -> Rows:
    keys = "speed_up", "speed_up_with_safeguards", "memory_in_heads", "memory_with_safeguards"
    for head in benchmark("core")["head"]:
        yield f"{head['classes']:,}", *(f"{head[key]:.1f}×" for key in keys)


def share_of_a_step() -> Figures:
    for case in benchmark("core")["resnet50"][:2]:
        yield f"{case['egs_percent']:.1g}%"


def operations() -> Figures:
    counts = benchmark("core")["operations"]
    yield from (f"{counts['usual']:.0f}", f"{counts['twin']:.0f}")


def safeguards() -> Rows:
    for name, runs in _safeguard_runs().items():
        for kind, label in (("printed", "off"), ("default", "on")):
            effects = _effects(runs, kind)
            figures = points(mean(effects), "+.1f"), points(min(effects), "+.1f")
            one_class = sum(run[kind]["one_class"] for run in runs)
            stopped = sum(run[kind]["stopped_at"] is not None for run in runs)
            yield name, label, str(len(runs)), *figures, str(one_class), str(stopped)


def loss_on_real_features() -> Figures:
    runs = _safeguard_runs()["Real"]
    yield from (points(-mean(_effects(runs, kind)), ".1f") for kind in ("printed", "default"))


def _safeguard_runs() -> dict[str, list[Any]]:
    runs = [json.loads(line) for line in read("benchmarks/results/safeguards.jsonl").splitlines()]
    narrow = [run for run in runs if run["task"] == "narrow" and "adam" in run["optimizer"]]
    return {
        "Real": [run for run in runs if run["real"]],
        "Generated: a narrow shortcut, under Adam": narrow,
        "Generated: all others": [run for run in runs if not run["real"] and run not in narrow],
    }


def _effects(runs: list[Any], kind: str) -> list[float]:
    return [run[kind]["worst_group"] - run["plain"]["worst_group"] for run in runs]


def feature_heads() -> Rows:
    labels = "Waterbirds, ResNet-50", "BAR, ResNet-50", "PACS, ResNet-18", "EDOS, MiniLM"
    results = benchmark("feature_head")["test_accuracy"].values()
    for label, result in zip(labels, results, strict=True):
        keys = "scikit_learn", "selected_by_accuracy", "selected_by_default_rule"
        yield label, *(points(result[key]) for key in keys)


def small_data() -> Figures:
    results = benchmark("selection_rules")["results"]
    with_groups, without = results["pacs-resnet18, with attributes"], results["pacs-resnet18"]
    for rule in (
        without["default"],
        with_groups["worst-group"],
        without["worst-class"],
        without["last"],
    ):
        yield f"{rule['accuracy']:.1f}"


def bar() -> Rows:
    return _verdict("verdict-bar", ["erm", "egs"], ["accuracy"])


def waterbirds() -> Rows:
    metrics = ["train_weighted_accuracy", "worst_group_accuracy"]
    return _verdict("verdict", ["erm", "egs", "uniform-decay"], metrics)


def effect_on_bar() -> Figures:
    (egs,) = report("verdict-bar", method="egs", metric="accuracy")
    yield points(-float(egs["minus_erm_mean"]), ".1f")


def calibration_on_bar() -> Figures:
    for method in ("erm", "egs"):
        yield points(mean(run["test"]["ece"] for run in _runs("verdict-bar", method)))


def _verdict(folder: str, methods: Sequence[str], metrics: Sequence[str]) -> Rows:
    """The last metric is also set against ERM's, and given at the last epoch."""
    for method in methods:
        figures = {line["metric"]: line for line in report(folder, method=method)}
        difference = ""
        if method != "erm":
            ends = (figures[metrics[-1]][f"minus_erm_{end}"] for end in ("mean", "low", "high"))
            difference = "{} ({}, {})".format(*(points(end, "+.1f") for end in ends))
        runs = _runs(folder, method)
        last = mean(run["rules"]["last"]["test"][metrics[-1]] for run in runs)
        norm = mean(run["head_norm"] for run in runs)
        selected = (mean_and_sd(figures[metric]) for metric in metrics)
        yield f"`{method}`", *selected, difference, points(last), f"{norm:.3f}"


def _runs(folder: str, method: str) -> list[Any]:
    paths = ROOT.glob(f"experiments/results/{folder}/runs/{method}/seed-*/result.json")
    return [json.loads(read(path)) for path in sorted(paths)]
