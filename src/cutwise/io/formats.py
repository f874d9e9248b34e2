"""Telling a file's format from its first bytes, whatever its name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cutwise.errors import CutwiseError
from cutwise.io.paths import PathLike, open_input

TEXT, PARQUET, WORKBOOK, TDMS, MATLAB, HDF5, WAV, UFF = (
    "text", "Parquet", "a workbook", "TDMS", "MATLAB", "HDF5", "WAV", "UFF",
)  # fmt: skip
TABLE_FORMATS = (TEXT, PARQUET, WORKBOOK)

_MARKS = {
    PARQUET: (b"PAR1",),
    WORKBOOK: (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"),
    TDMS: (b"TDSm",),
    MATLAB: (b"MATLAB 5.0", b"MATLAB 7.3"),
    HDF5: (b"\x89HDF",),
    WAV: (b"RIFF", b"RIFX", b"RF64", b"riff."),
}
# MP3 with and without tags, Ogg, FLAC, AIFF and MP4.
_OTHER_AUDIO = re.compile(
    rb"ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|OggS\0|fLaC|FORM....AIF[FC]|\0...ftyp", re.DOTALL
)
_DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class Dialect:
    """What a file may not settle by itself."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in _DECIMAL_MARKS:
            raise CutwiseError(f"--decimal is 'point' or 'comma', not '{self.decimal}'.")
        try:
            b"text".decode(self.encoding or "ascii", "ignore")
        except LookupError:
            raise CutwiseError(f"--encoding '{self.encoding}' is not known. Give one such as cp1251 or gbk.") from None

    @property
    def decimal_mark(self) -> str | None:
        return _DECIMAL_MARKS[self.decimal]


def format_of(path: PathLike) -> str:
    with open_input(path) as file:
        head = file.read(520)
    for name, marks in _MARKS.items():
        if head.startswith(marks):
            return name
    if _OTHER_AUDIO.match(head):
        raise CutwiseError(f"{path}: this is audio in a format that cutwise does not read. Convert it to WAV.")
    if head[512:516] == _MARKS[HDF5][0]:  # after a block of the writer's own
        return HDF5
    if str(path).lower().endswith(".mat") and b"\0" in head[:4]:  # version 4 has no mark
        return MATLAB
    if str(path).lower().endswith((".uff", ".unv")) and b"    -1" in head:
        return UFF
    return UFF if head.startswith(b"    -1") and head.split()[0] == b"-1" and _is_dataset_number(head) else TEXT


def _is_dataset_number(head: bytes) -> bool:
    """A universal file's second line holds one, and a column of numbers does not go on with words."""
    lines = head.splitlines()
    return len(lines) > 2 and lines[1][:6].strip().isdigit() and any(map(str.isalpha, head.decode("latin-1")))


@contextmanager
def parsing(path: PathLike, kind: str) -> Iterator[None]:
    """On a damaged file each library raises what it happens to. Any of it becomes our one message."""
    try:
        yield
    except (CutwiseError, Warning, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as failure:  # a panic in a library written in Rust is no Exception
        cause = str(failure).partition("\n")[0][:160] or type(failure).__name__
        raise CutwiseError(f"{path}: cannot be read as {kind} ({cause}). Check that it was saved whole.") from None
