"""The methods, side by side."""

from published.files import Figures, Rows, mean_and_sd, read, report


def scoreboard() -> Rows:
    """The first table of the report that ``benchmarks/scoreboard.py`` wrote."""
    blocks = read("benchmarks/results/scoreboard.md").split("\n\n")
    table = next(block for block in blocks if block.startswith("|"))
    for row in table.splitlines()[2:]:
        yield row.strip("| ").split(" | ")


def headline() -> Figures:
    """Without group labels, on the tasks with a shortcut: the leader, ERM and EGS."""
    leader, *others = scoreboard()
    for _, score, *_ in (leader, *(row for row in others if row[0] in ("ERM", "EGS"))):
        yield f"{float(str(score)):.0f}%"


def guidance() -> Rows:
    for method in ("erm", "egs", "lff-be", "intrinsic-guidance", "intrinsic-guidance+egs"):
        severities = report("guidance/severity", method=method, metric="accuracy")
        yield f"`{method}`", *map(mean_and_sd, severities)


def guidance_on_waterbirds() -> Rows:
    for method in ("erm", "lff-be", "intrinsic-guidance"):
        folders = (f"guidance/waterbirds/{rule}" for rule in ("average", "last"))
        found = (report(folder, method=method, metric="accuracy")[0] for folder in folders)
        yield f"`{method}`", *map(mean_and_sd, found)
