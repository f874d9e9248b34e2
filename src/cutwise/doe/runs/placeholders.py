"""Text with `{FACTOR}` in it. All other braces stay as they are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from cutwise.errors import CutwiseError
from cutwise.io.columns import find_column

PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}\n]{1,200})\}")  # `${A}` is a script's own variable
_WITH_FORMAT = re.compile(r"(.+):([<>]?[+ ]?#?[0-9]{0,2}(?:\.[0-9]{1,2})?[eEfg])")


@dataclass(frozen=True)
class _Gap:
    header: str
    format: str

    def fill(self, row: Mapping[str, str]) -> str:
        value = row[self.header]
        try:
            return format(float(value), self.format) if self.format else value
        except ValueError:
            raise CutwiseError(f"'{value[:40]}' in '{self.header}' is not a number. Remove ':{self.format}'.") from None


@dataclass(frozen=True)
class Form:
    parts: tuple[str | _Gap, ...]
    unknown: frozenset[str]  # what looks like a placeholder, and names no column

    @property
    def uses(self) -> set[str]:
        return {part.header for part in self.parts if isinstance(part, _Gap)}

    def fill(self, row: Mapping[str, str]) -> str:
        return "".join(part if isinstance(part, str) else part.fill(row) for part in self.parts)


def form_of(text: str, headers: Sequence[str], source: str) -> Form:
    @cache
    def part_for(inside: str) -> str | _Gap:
        match = _WITH_FORMAT.fullmatch(inside)
        header = find_column(headers, match[1] if match else inside, source=source)
        return _Gap(header, match[2] if match else "") if header else f"{{{inside}}}"

    pieces = PLACEHOLDER.split(text)
    unknown = {name for name in pieces[1::2] if name.isidentifier() and isinstance(part_for(name), str)}
    return Form(tuple(part_for(piece) if k % 2 else piece for k, piece in enumerate(pieces)), frozenset(unknown))
