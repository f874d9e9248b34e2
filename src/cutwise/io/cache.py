"""What was computed from a file, kept on disk under the file's content and all else that it rests on."""

import io
import json
import os
import secrets
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from cutwise.errors import collecting_warnings, warn
from cutwise.io.paths import PathLike, file_digest
from cutwise.runtime.fingerprint import code_digest

Entry = tuple[Any, list[np.ndarray]]  # what JSON can hold, and arrays
_MOST_BYTES, _BLOCK = 2**30, 4096
_BYTES_BETWEEN_PRUNINGS = _MOST_BYTES // 16
_written = _BYTES_BETWEEN_PRUNINGS  # so that a process prunes at its first entry


def remembered(folder: Path, path: PathLike, settings: object, compute: Callable[[], Entry]) -> Entry:
    """`compute()` and its warnings, from the cache if it has them. The `repr` of `settings` must tell them apart."""
    if not Path(path).is_file():
        return compute()
    stamp = _stamp(path)
    key = repr((code_digest(), file_digest(path), Path(path).suffix, settings))
    place = folder / f"{xxhash.xxh3_128_hexdigest(key.encode(errors='replace'))}.npz"
    if (found := _read(place)) is None:
        with collecting_warnings() as said:
            facts, arrays = compute()
        # The same content may come again under another name.
        found = [facts, [[own.startswith(str(path)), own.removeprefix(str(path))] for own in said]], arrays
        if _stamp(path) == stamp:
            _write(place, found)
    (facts, messages), arrays = found
    for is_named, message in messages:
        warn(str(path) * is_named + message)
    return facts, arrays


def cache_folder() -> Path | None:
    """None if the user has turned it off."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("CUTWISE_CACHE") or user_cache_path("cutwise", appauthor=False)
    return None if chosen == "off" else Path(chosen, "cutwise-features").absolute()


def _stamp(path: PathLike) -> tuple[int, ...]:
    state = Path(path).stat()
    return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


def _read(place: Path) -> Entry | None:
    """None also for a damaged entry, which the zip's checksums show."""
    try:
        with place.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            text, *arrays = stored.values()
        with suppress(OSError):
            place.touch()
        return json.loads(text.tobytes()), arrays
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


def _write(place: Path, entry: Entry) -> None:
    """A cache that cannot be written only costs time."""
    global _written
    buffer, draft = io.BytesIO(), place.with_name(f"{secrets.token_hex(8)}.npz")
    np.savez(buffer, np.frombuffer(json.dumps(entry[0]).encode(), np.uint8), *entry[1])
    with suppress(OSError):
        place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _written += draft.write_bytes(buffer.getvalue()) + _BLOCK
        draft.replace(place)
        if _written >= _BYTES_BETWEEN_PRUNINGS:
            _written = 0
            _prune(place.parent)


def _prune(folder: Path) -> None:
    """The least recently used go first."""
    states, total = [(file.stat(), file) for file in folder.glob("*.npz")], 0
    for state, file in sorted(states, key=lambda pair: -pair[0].st_mtime):
        if (total := total + state.st_size + _BLOCK) > _MOST_BYTES:
            file.unlink(missing_ok=True)
