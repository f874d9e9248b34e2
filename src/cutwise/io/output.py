"""Writing files whole or not at all."""

import os
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cutwise.errors import CutwiseError, listing

TABLE_SUFFIXES = (".csv", ".xlsx", ".parquet")
_TRIES, _SECONDS_BETWEEN_TRIES = 10, 0.1


def check_outputs(
    *, tables: Iterable[Path | None] = (), others: Iterable[Path | None] = (), inputs: Iterable[Path] = ()
) -> None:
    """Refuse, before any long work, outputs that cannot be written or that would replace an input."""
    table_paths = [path for path in tables if path]
    outputs = table_paths + [path for path in others if path]
    existing = [path for path in inputs if path.exists()]
    for path in table_paths:
        if path.suffix.lower() not in TABLE_SUFFIXES:
            raise CutwiseError(f"{path}: the extension chooses the format. Use one of: {listing(TABLE_SUFFIXES)}.")
    for k, path in enumerate(outputs):
        if not path.parent.is_dir():
            raise CutwiseError(f"{path}: its folder does not exist. Create it, or write elsewhere.")
        if path.exists() and not path.is_file():
            raise CutwiseError(f"{path}: this is not a file. Give a file's name.")
        if path.exists() and any(path.samefile(other) for other in existing):
            raise CutwiseError(f"{path}: this is one of the inputs, and would be lost. Choose another name.")
        if any(path.resolve() == other.resolve() for other in outputs[:k]):
            raise CutwiseError(f"{path}: two outputs have this name. Give each its own.")


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write every file beside its place, and only then move them in."""
    drafts = {path: path.with_name(f".{secrets.token_hex(6)}.part") for path in contents}
    try:
        for path, draft in drafts.items():
            with draft.open("xb") as file:
                if path.exists():
                    draft.chmod(path.stat().st_mode)  # a private file stays private
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            _move(draft, path)
    except OSError as failure:
        raise CutwiseError(
            f"{path}: cannot be written ({failure.strerror}). Close any program that has it open, or write elsewhere."
        ) from None
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def _move(draft: Path, path: Path) -> None:
    """Windows replaces no file that is open, as it is for a moment while a viewer or a virus scanner reads it."""
    for _ in range(_TRIES if os.name == "nt" else 0):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(_SECONDS_BETWEEN_TRIES)
    draft.replace(path)
