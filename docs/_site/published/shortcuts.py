"""How well shortcuts are found and mended."""

from published.files import Figures, Rows, benchmark, number


def diagnosis() -> Rows:
    totals = benchmark("diagnose")["totals"]
    parts = totals["used in design"], totals["set aside"]
    for method in parts[0]["hit, whole"]:
        hits = [part[f"hit, {rows}"][method] for rows in ("whole", "skewed") for part in parts]
        alarms = sum(part["false alarm"][method] for part in parts)
        yield {"trials": "Trials", "diagnose": "`diagnose`"}.get(method, method), *hits, alarms


def repair() -> Rows:
    labels = {
        "0": "None",
        "20": "20",
        "50": "50",
        "100": "100",
        "random": "100, about random rows",
        "careless": "100, a tenth wrong and a fifth skipped",
        "irrelevant": "100 coin tosses",
        "all": "Every row",
    }
    for name, label in labels.items():
        figures = benchmark("repair")["summary"][name]
        yield label, f"{figures['gap_closed']:.0%}", number(figures["worst_change"])


def repair_headline() -> Figures:
    results = benchmark("repair")
    yield f"{sum(not name.endswith('-fresh') for name in results['runs'])} tasks"
    yield f"{results['summary']['100']['gap_closed']:.0%}"


def repair_cost() -> Figures:
    runs = benchmark("repair_scaling")["runs"]
    seconds = [run["seconds"] for run in runs if run["rows"] == 100_000]
    yield f"{min(seconds):.0f} to {max(seconds):.0f} seconds"
    yield f"{max(run['extra_gb'] for run in runs):.1f} GB"
