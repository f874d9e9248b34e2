"""File formats: detecting a file's format from its first bytes, and the options for what a file does not state."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cutwise.errors import CutwiseError
from cutwise.io.paths import PathLike, open_input

TEXT, PARQUET, WORKBOOK, TDMS, MATLAB, HDF5, WAV, UFF = (
    "text", "Parquet", "a workbook", "TDMS", "MATLAB", "HDF5", "WAV", "UFF",
)  # fmt: skip
SHDR, SINUMERIK = "an MTConnect log", "a SINUMERIK Edge capture"
TABLE_FORMATS = (TEXT, PARQUET, WORKBOOK)

_SIGNATURES = {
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
# An adapter's line has a date and then a key. A table with this separator would start with a header, or have a number.
_SHDR_START = re.compile(rb"(\xef\xbb\xbf)?(\s|\*.*\n)*\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)?\|[A-Za-z_@][^|\n]*\|")
_CAPTURE_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(Header|Payload|Footer)"\s*:')
_DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class Dialect:
    """Options for reading a text file or a workbook, for the cases that cannot be detected from the file.

    Parameters
    ----------
    sheet : str, optional
        The name of a workbook's sheet, or its number from 1. By default, the first visible sheet with numbers.
    encoding : str, optional
        The encoding of a text file, such as "cp1251". UTF-8, UTF-16 and Windows-1252 are detected without it.
    decimal : {"point", "comma"}, optional
        The decimal mark. It is used for numbers such as `1,234`, if the rest of the file does not show the mark.

    Examples
    --------
    >>> import cutwise
    >>> reading = cutwise.Reading(dialect=cutwise.Dialect(decimal="comma"))
    >>> reading.dialect.decimal_mark
    ','
    """

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in _DECIMAL_MARKS:
            raise CutwiseError(f"--decimal must be 'point' or 'comma', not '{self.decimal}'.")
        try:
            b"text".decode(self.encoding or "ascii", "ignore")
        except LookupError:
            raise CutwiseError(f"--encoding '{self.encoding}' is unknown. Give a name such as cp1251.") from None

    @property
    def decimal_mark(self) -> str | None:
        """The character that `decimal` names: ".", "," or None."""
        return _DECIMAL_MARKS[self.decimal]


def detect_format(path: PathLike) -> str:
    """Detect a file's format. The extension matters only for formats that have no signature."""
    with open_input(path) as file:
        head = file.read(520)
    for name, signatures in _SIGNATURES.items():
        if head.startswith(signatures):
            return name
    if _SHDR_START.match(head):
        return SHDR
    if _CAPTURE_START.match(head):
        return SINUMERIK
    if _OTHER_AUDIO.match(head):
        raise CutwiseError(f"{path}: this is audio in a format that cutwise does not read. Convert it to WAV.")
    if head[512:516] == _SIGNATURES[HDF5][0]:  # after a user block
        return HDF5
    if str(path).lower().endswith(".mat") and b"\0" in head[:4]:  # version 4 has no signature
        return MATLAB
    is_named_uff = str(path).lower().endswith((".uff", ".unv")) and b"    -1" in head
    return UFF if is_named_uff or _looks_like_uff(head) else TEXT


def _looks_like_uff(head: bytes) -> bool:
    """A universal file starts with -1 and a dataset number. Unlike a column of numbers, it goes on with words."""
    has_delimiter, lines = head.startswith(b"    -1") and head.split()[0] == b"-1", head.splitlines()
    has_dataset_number = len(lines) > 2 and lines[1][:6].strip().isdigit()
    return has_delimiter and has_dataset_number and any(map(str.isalpha, head.decode("latin-1")))


@contextmanager
def parsing(path: PathLike, kind: str) -> Iterator[None]:
    """Turn any exception that a library raises for a damaged file into a `CutwiseError`."""
    try:
        yield
    except (CutwiseError, Warning, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as failure:  # a panic in a library written in Rust is no Exception
        cause = str(failure).partition("\n")[0][:160] or type(failure).__name__
        raise CutwiseError(f"{path}: cannot be read as {kind} ({cause}). Check that the file is complete.") from None
