"""``equivalent`` on published pairs of implementations that need no GPU.

This runs other people's code, from clones that you name: SakanaAI/robust-kbench has each
KernelBench module beside a functional form, and deepreinforce-ai/CUDA-L1 beside an optimised one.
Both of a pair are built from the same seed, as those projects' own checks build them. Sizes are
cut down, and a pair that then does not run, or is still large, is left out.
"""

import inspect
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from property_output import command_line, report

from egs_theory import properties, settle

NEEDS_A_GPU = re.compile(r"cuda|load_inline|triton|cupy|torch\.compile|jit")


def kbench(folder: Path) -> Iterator[tuple[str, str, str]]:
    for second in sorted(folder.glob("tasks/kernelbench/*/*/func_forward.py")):
        (first,) = second.parent.glob("[0-9]*.py")
        name = f"{second.parents[1].name}/{second.parent.name}"
        yield name, first.read_text("utf-8"), second.read_text("utf-8")


def cuda_l1(folder: Path) -> Iterator[tuple[str, str, str]]:
    for line in (folder / "optimized_cuda_code/a100.json").read_text("utf-8").splitlines():
        row = json.loads(line)
        if row["custom_code"] and not NEEDS_A_GPU.search(re.sub("#.*", "", row["custom_code"])):
            yield (
                f"level_{row['level_id']}/task_{row['task_id']}",
                row["ref_code"],
                row["custom_code"],
            )


def smaller(code: str) -> str:
    """The same code, with the sizes at its top level at most 16, and batches of 2."""

    def shrunk(line: re.Match[str]) -> str:
        most = 2 if line[1].startswith("batch_size") else 16
        return line[1] + re.sub(
            r"(?<![\w.-])\d+(?![\w.])", lambda n: str(min(int(n[0]), most)), line[2]
        )

    return re.sub(r"^(\w[\w, ]* = )(.*)$", shrunk, code, flags=re.MULTILINE)


def built(reference: str, other: str) -> tuple[Any, Any, tuple[Any, ...]]:
    first: dict[str, Any] = {}
    second: dict[str, Any] = {}
    exec(smaller(reference), first)
    exec(other, second)
    torch.manual_seed(0)
    settings, inputs = first["get_init_inputs"](), tuple(first["get_inputs"]())
    with torch.device("meta"):
        if sum(p.numel() for p in first["Model"](*settings).parameters()) > 1e6:
            raise ValueError("too large")
    if sum(x.numel() for x in inputs if isinstance(x, torch.Tensor)) > 2e5:
        raise ValueError("too large")
    named = inspect.signature(first["Model"]).bind(*settings).arguments
    models = []
    for kind in first["Model"], second.get("ModelNew") or second["Model"]:
        torch.manual_seed(0)
        models.append((kind(*settings) if "ModelNew" in second else kind(**named)).eval())
    for model in models:
        torch.manual_seed(0)
        model(*inputs)
    return models[0], models[1], inputs


def judged(pairs: Iterator[tuple[str, str, str]]) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    refuted = {}
    for name, reference, other in pairs:
        try:
            f, g, x = built(reference, other)
        except Exception:
            counts["left out"] += 1
            continue
        outcome = settle(properties.equivalent(f, g, x), timeout=20, examples=13)
        counts[outcome.verdict] += 1
        if outcome.failed:
            inputs = (outcome.counterexample or {})["x"]
            with torch.no_grad():
                usual, seen = (_close(f(*each), g(*each)) for each in (x, inputs))
            refuted[name] = {"reason": outcome.reason, "passes_allclose": usual}
            counts["refuted, but close"] += seen
        if not outcome:
            print(name, outcome.verdict, outcome.reason, outcome.place or "", flush=True)
    return {"counts": dict(counts), "refuted": refuted}


def _close(first: Any, second: Any) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-4, atol=1e-4)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--kbench", type=Path, help="A clone of robust-kbench")
    parser.add_argument("--cuda-l1", type=Path, help="A clone of CUDA-L1")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    result: dict[str, Any] = {}
    if options.kbench:
        result["robust-kbench"] = judged(kbench(options.kbench))
    if options.cuda_l1:
        result["CUDA-L1"] = judged(cuda_l1(options.cuda_l1))
    report(result, options.out)


if __name__ == "__main__":
    main()
