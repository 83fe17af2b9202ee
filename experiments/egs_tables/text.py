"""Text files as editors and spreadsheets save them."""

import re
from pathlib import Path

from chardet import EncodingEra, detect

from egs.io import InputError

# Western text has no run of such bytes, and lone ones give a detector too little to go on.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x83\x8d\x8f\x90\x9d]")


def read_text(path: Path, limit: int, kind: str, encoding: str | None = None) -> tuple[str, str]:
    """The text of a file that a person saved, with ``\\n`` line ends, and its encoding."""
    try:
        with path.open("rb") as file:
            raw = b"" if (too_large := path.stat().st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if too_large or len(raw) > limit:
        raise InputError(f"{path} is larger than the {limit >> 20} MiB limit for {kind}.")
    used = encoding or _detected(raw) or "binary"
    try:
        text = raw.decode(used)
    except (UnicodeError, LookupError) as error:
        problem = f"is not {encoding or 'readable'} text"
        raise InputError(f"{path} {problem}. Save it as UTF-8.") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), used


def _detected(raw: bytes) -> str | None:
    found = detect(
        raw,
        encoding_era=EncodingEra.MODERN_WEB,
        max_bytes=len(raw) + 1,
        compat_names=False,
    )["encoding"]
    is_guess = found and not found.startswith(("utf", "ascii", "iso2022"))
    return "cp1252" if is_guess and not _NOT_WESTERN.search(raw) else found
