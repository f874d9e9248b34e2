"""The files outside its own folder that a run's command, deck or script names."""

# ruff: noqa: PTH111, PTH112, PTH120
# pathlib raises where text is too long for a name, or names no user's home. os.path does not.

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os.path import isdir, isfile
from pathlib import Path

# After a separator, an option as in -I/path, or file://. On Windows, //comment would be asked of the network.
_PATH_START = re.compile(
    r"(?:(?<![\w./\\~])(?:-\w+)?|(?<=file://))"
    r"(?=(?P<path>(?:[A-Za-z]:[\\/]|\\\\\w|~/|\.\.[\\/]|/(?!/|(?:dev|proc|sys)/))[^\0\"<>|]{0,1000}))"
)
_PATH_END = re.compile(r"[\s'`,;:&=)\]}!#$]|$")
_FILE_NAME = re.compile(r"\w[\w.+-]*")
_MOST_FILES, _MOST_BYTES = 1000, 2**30  # of a folder that is watched whole


@dataclass(frozen=True)
class Named:
    files: set[str]  # by their path, or by their folder's path and their own name
    folders: dict[str, set[str]]  # the files of each folder, of which the solver may read any

    @property
    def all(self) -> set[str]:
        return self.files.union(*self.folders.values())


def named_files(texts: Sequence[str], runs: Path) -> Named:
    """Those that exist. `runs` is absolute, and holds each run's own folder."""
    lines = {line for text in texts for line in text.splitlines() if "/" in line or "\\" in line}
    paths = {path for line in lines for path in _paths_in(line, runs) if not Path(path).is_relative_to(runs)}
    folders = [path for path in paths if isdir(path) and Path(path).name]
    words = {word for text in texts for word in _FILE_NAME.findall(text)} if folders else set()
    for folder in folders:
        paths |= {str(Path(folder, name)) for _, _, names in islice(os.walk(folder), 1) for name in words & {*names}}
    return Named(set(filter(isfile, paths)), {folder: _files_in(Path(folder), runs) for folder in folders})


def _paths_in(line: str, runs: Path) -> Iterator[str]:
    """A path may have spaces and no quotes, so each place where it could end is tried."""
    for start in _PATH_START.finditer(line if os.name == "nt" else line.replace("\\ ", " ")):
        for end in _PATH_END.finditer(start["path"], 2):
            path = os.path.normpath(runs / "run" / os.path.expanduser(start["path"][: end.start()]))
            if not isdir(os.path.dirname(path)):
                break
            yield path


def _files_in(folder: Path, runs: Path) -> set[str]:
    """None of the study's own folder, /tmp or a whole installation, which change for many other reasons."""
    if len(folder.parts) <= 2 or runs.is_relative_to(folder.resolve()):
        return set()
    entries = list(islice((own for own in folder.rglob("*") if own.suffix != ".pyc"), _MOST_FILES + 1))
    files = list(filter(isfile, entries))
    is_small = len(entries) <= _MOST_FILES and sum(file.stat().st_size for file in files) <= _MOST_BYTES
    return set(map(str, files)) if is_small else set()
