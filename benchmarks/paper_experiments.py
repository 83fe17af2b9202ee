"""Measure the ledger of ``egs verify experiments``, and store its verdicts for the manual.

python benchmarks/paper_experiments.py
"""

import json
import time
from pathlib import Path

from egs_synthetic.claims import ledger

RESULT = Path(__file__).parent / "results" / "paper_experiments.json"
KEPT = "mean", "interval", "seeds"


def main() -> None:
    start, report = time.process_time(), ledger.verify()
    seconds = round(time.process_time() - start)
    lines = []
    for claim in report:
        assert claim.measurement, claim.surprise
        found = {"verdict": claim.verdict, **{key: claim.measurement[key] for key in KEPT}}
        # Further digits would only record how one machine rounds.
        rounded = json.loads(json.dumps(found), parse_float=lambda text: round(float(text), 6))
        lines.append(f"  {json.dumps(claim.id)}: {json.dumps(rounded)}")
    claims = ",\n".join(lines)
    RESULT.write_text(f'{{"cpu_seconds": {seconds}, "claims": {{\n{claims}\n}}}}\n', "utf-8")
    print(report.headline, f"It took {seconds} CPU-seconds.")


if __name__ == "__main__":
    main()
