"""A text file's head, and its lines in pieces of bounded size."""

import io
from collections.abc import Iterator
from itertools import islice
from typing import IO, AnyStr

from charset_normalizer import from_bytes

from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.paths import PathLike, open_input

PIECE_BYTES = 2**23
_HEAD_LINES = 2500
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # strictest first: nearly any bytes fit the last
_NOT_ASCII = bytes(range(128, 256))


class TextFile:
    def __init__(self, path: PathLike, encoding: str | None, *, head_bytes: int = 2**18) -> None:
        self.path = path
        with open_input(path) as file:
            head = file.read(head_bytes)
            is_whole = not file.read(1)
        head = head if is_whole else head.rstrip(_NOT_ASCII)  # half a character fits no encoding
        self.encoding = encoding or encoding_of(head, path)
        text = head.decode(self.encoding, "replace").removeprefix("\ufeff")
        if text[:1000].count("\0") > 50:
            raise _not_text(self.path)
        self._needs_no_decoding = self.encoding == "utf_8" and (
            "\r" not in text or text.count("\r") <= text.count("\r\n") + 1
        )
        text = io.StringIO(text[: 2**22], newline=None).read() if "\r" in text else text[: 2**22]
        self.head = text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
        limits.check_limit(max(map(len, self.head)), limits.LINE_BYTES, "characters in a line", path)
        if not is_whole and len(self.head) > 1:
            self.head.pop()

    def pieces(self, skip: int = 0) -> Iterator[bytes]:
        """UTF-8 from line `skip` on. Every piece but the file's last ends with a line."""
        with open_input(self.path) as file:
            if self._needs_no_decoding:
                file.seek(3 * file.read(3).startswith(b"\xef\xbb\xbf"))
                yield from self._pieces(file, skip)
                return
            try:
                with io.TextIOWrapper(file, self.encoding) as text:
                    yield from (piece.removeprefix("\ufeff").encode() for piece in self._pieces(text, skip))
            except UnicodeError:
                raise _not_text(self.path) from None

    def decode(self, piece: bytes) -> str:
        try:
            return piece.decode().replace("\r\n", "\n").replace("\0", "")
        except UnicodeError:
            raise _not_text(self.path) from None

    def _pieces(self, file: IO[AnyStr], skip: int) -> Iterator[AnyStr]:
        list(islice(file, skip))
        while piece := file.read(PIECE_BYTES):
            rest = file.readline(limits.LINE_BYTES + 1)
            limits.check_limit(len(rest), limits.LINE_BYTES, "characters in a line", self.path)
            yield piece + rest


def encoding_of(head: bytes, source: object) -> str:
    fitting = [match.encoding for match in from_bytes(head, cp_isolation=_ENCODINGS, threshold=1.0)]
    if not fitting:
        raise _not_text(source)
    return min(fitting, key=_ENCODINGS.index)


def _not_text(source: object) -> CutwiseError:
    return CutwiseError(
        f"{source}: it is neither a known format nor text in one encoding (UTF-8, UTF-16 or Windows-1252). "
        "Export it as CSV, or name its encoding with --encoding."
    )
