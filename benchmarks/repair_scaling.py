"""The time and memory that ``repair`` takes as the rows grow, at 2,048 features.

python benchmarks/repair_scaling.py

Time is CPU time, without answers and with 100. Memory is the peak of what Python and NumPy
allocate during the call, so the data is not in it.
"""

import json
import time
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np

from egs_diagnosis import repair

WIDTH = 2048
SIZES = {10: (50_000, 100_000), 2: (100_000,), 100: (100_000,)}
RESULT = Path(__file__).parent / "results" / "repair_scaling.json"


def with_a_shortcut(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, WIDTH), dtype=np.float32)
    labels = random.integers(0, classes, rows)
    attributes = (labels + (random.random(rows) < 0.05)) % 2
    features[:, :128] += 0.4 * random.standard_normal((classes, 128), dtype=np.float32)[labels]
    features[:, 128:192] += attributes[:, None]
    return features, labels, attributes


def cost(features: np.ndarray, labels: np.ndarray, **options: Any) -> dict[str, Any]:
    tracemalloc.start()
    start = time.process_time()
    head = repair(features, labels, **options)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    figures = {"seconds": round(seconds, 1), "extra_gb": round(peak / 1e9, 2)}
    return {**figures, "evidence": head.evidence, "strength": head.strength}


def main() -> None:
    runs = []
    for classes, sizes in SIZES.items():
        features, labels, attributes = with_a_shortcut(max(sizes), classes)
        for rows in sizes:
            runs.append({"rows": rows, "classes": classes, **cost(features[:rows], labels[:rows])})
            print(runs[-1], flush=True)
        if classes == 2:
            asked = cost(features, labels, ask=attributes.__getitem__)
            runs.append({"rows": len(labels), "classes": classes, "answers": 100, **asked})
            print(runs[-1], flush=True)
    RESULT.write_text(json.dumps({"features": WIDTH, "runs": runs}, indent=1) + "\n")


if __name__ == "__main__":
    main()
