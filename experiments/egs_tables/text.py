"""Text files as editors and spreadsheets save them."""

from functools import partial
from pathlib import Path

from chardet import EncodingEra, detect

from egs.io import InputError

_detect = partial(detect, encoding_era=EncodingEra.MODERN_WEB, compat_names=False)


def read_text(path: Path, limit: int, kind: str, encoding: str | None = None) -> tuple[str, str]:
    """The text of a file that a person saved, with ``\\n`` line ends, and its encoding."""
    try:
        with path.open("rb") as file:
            raw = b"" if (too_large := path.stat().st_size > limit) else file.read(limit + 1)
        if too_large or len(raw) > limit:
            raise InputError(f"{path} is larger than the {limit >> 20} MiB limit for {kind}.")
        used = encoding or _detect(raw, max_bytes=limit)["encoding"] or "binary"
        text = raw.decode(used)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        problem = f"is not {encoding or 'readable'} text"
        raise InputError(f"{path} {problem}. Save it as UTF-8.") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), used
