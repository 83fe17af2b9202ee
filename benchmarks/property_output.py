"""The command line and the result that the benchmarks of properties have in common."""

import argparse
import json
from pathlib import Path
from typing import Any


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, help="A JSON file for the result")
    return parser


def report(result: dict[str, Any], out: Path | None) -> None:
    text = json.dumps({"format": 1} | result, indent=2) + "\n"
    print(text, end="")
    if out:
        out.write_text(text, encoding="utf-8")
