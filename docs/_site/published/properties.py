"""How well properties of whole models are decided."""

from collections import Counter

from published.files import Figures, Rows, benchmark, lines

_SURVEY = "benchmarks/results/property_survey.csv"
_ASIDE = "benchmarks/results/property_survey_first_run.csv"


def survey() -> Figures:
    tiny = lines(_SURVEY, part="development") + lines(_ASIDE)
    text = {line["model"] for line in tiny if line["property"] == "ignores_padding"}
    yield from (str(len(text)), str(len({line["model"] for line in tiny} - text)))


def verdicts() -> Rows:
    parts = {
        "Used in development": lines(_SURVEY, part="development"),
        f"Kept aside, [first run](../{_ASIDE})": lines(_ASIDE),
        "The same, today": lines(_SURVEY, part="aside"),
        "Pretrained": lines(_SURVEY, part="pretrained"),
    }
    for label, part in parts.items():
        counts = Counter(line["verdict"] for line in part)
        wrong = sum(line["audit"] == "WRONG" for line in part)
        yield label, counts["true"], counts["false"], counts["undecided"], wrong


def faults() -> Rows:
    parts = {
        "Used in development": benchmark("property_faults")["development"],
        "Kept aside, first run": benchmark("property_faults_first_run")["aside"],
        "The same, today": benchmark("property_faults")["aside"],
    }
    for label, part in parts.items():
        yield label, part["faults"], part["faulty"]["false"], part["usual_test_caught"]


def speed() -> Rows:
    for label, result in benchmark("property_speed").items():
        if label != "format":
            keys = "time_ratio", "memory_ratio", "memory_ratio_without_weights"
            yield label, *(f"{result[key]:.1f}×" for key in keys)


def pairs() -> Rows:
    for name in "robust-kbench", "CUDA-L1":
        counts = benchmark("property_pairs")[name]["counts"]
        yield name, *(counts[key] for key in ("true", "false", "undecided", "left out"))


def rules() -> Figures:
    result = benchmark("property_rules")
    yield from (str(result["operations"]), f"{len(result['wrong']) or 'none'} wrong")
