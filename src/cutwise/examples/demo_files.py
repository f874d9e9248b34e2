"""What every demo leaves in its folder, and how it spares the user's own files there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cutwise.errors import CutwiseError
from cutwise.io.output import write_files
from cutwise.report.blocks import Summary


@dataclass(frozen=True)
class Demo:
    summary: Summary
    document: dict[str, Any]
    template: Path  # the input to copy from
    report: Path
    files: dict[Path, bytes]  # the results, still to be written


def check_results(paths: Iterable[Path], *, beside: Path) -> None:
    """Beside an earlier demo's input these are its results. Elsewhere they are the user's."""
    for path in () if beside.exists() else paths:
        if path.exists():
            raise CutwiseError(f"{path}: a file is already there, and would be lost. Choose another --out.")


def write_inputs(contents: Mapping[Path, bytes]) -> None:
    """A file that differs from ours is the user's, and is never replaced."""
    for path, data in contents.items():
        if path.exists() and path.read_bytes() != data:
            raise CutwiseError(f"{path}: a different file is already there, and would be lost. Choose another --out.")
    for folder in {path.parent for path in contents}:
        folder.mkdir(parents=True, exist_ok=True)
    write_files({path: data for path, data in contents.items() if not path.exists()})
