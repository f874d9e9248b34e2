"""A run's results, from what it printed or from a file in its folder."""

import os
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from cutwise.doe.runs.placeholders import Form, form_of
from cutwise.doe.runs.process import COMPLAINTS, PRINTED
from cutwise.doe.runs.quantities import Quantity, matched_quantity, printed_quantity
from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.columns import require_column
from cutwise.units import split_header, stem

_RESULT_LINE = re.compile(r"([^=]{1,200})=(.*)")
_DRIVE = r"(?:[A-Za-z]:(?=[\\/].*:))?" if os.name == "nt" else ""


@dataclass(frozen=True)
class Extract:
    file: Form
    pattern: re.Pattern[str]


@dataclass(frozen=True)
class Readings:
    outputs: tuple[str, ...]  # headers
    extracts: dict[str, Extract]  # the others are printed
    failure_sign: re.Pattern[str] | None
    other_names: frozenset[str]  # a printed `f` is not the output `F` if it is an input

    def read(self, folder: Path, row: Mapping[str, str]) -> tuple[dict[str, Quantity], dict[str, str]]:
        """The outputs that were found, and why each other one was not."""
        printed = self._printed(folder) if len(self.extracts) < len(self.outputs) else {}
        values, reasons = {}, {}
        for header in self.outputs:
            try:
                if extract := self.extracts.get(header):
                    values[header] = _extracted(folder, extract.file.fill(row), extract.pattern, header)
                elif header in printed:
                    values[header] = printed_quantity(header, *printed[header])
                else:
                    reasons[header] = f"it printed no line '{split_header(header)[0]} = NUMBER'"
            except CutwiseError as failure:
                reasons[header] = str(failure)
        return values, reasons

    def complaint(self, folder: Path) -> str | None:
        for name in (PRINTED, COMPLAINTS) if self.failure_sign else ():
            with (folder / name).open(encoding="utf-8", errors="replace") as log:
                for line in log:
                    if self.failure_sign and self.failure_sign.search(line):
                        return f"it printed '{line.strip()[:120]}'"
        return None

    def _printed(self, folder: Path) -> dict[str, tuple[str, str]]:
        """Each output's last value, and what stood in brackets after its name."""
        names, exact, folded = {split_header(header)[0]: header for header in self.outputs}, {}, {}
        by_folded = {name.casefold(): header for name, header in names.items()}
        with (folder / PRINTED).open(encoding="utf-8-sig", errors="replace") as log:
            while line := log.readline(limits.LINE_BYTES):
                if "=" in line and (match := _RESULT_LINE.match(line)):
                    name = split_header(match[1])[0]
                    if name.casefold() not in by_folded and name not in self.other_names:
                        name = stem(match[1])  # `y (max)` is y, unless a column has that very name
                    found = match[2], match[1].strip().removeprefix(name).strip()
                    if name in names:
                        exact[names[name]] = found
                    elif name.casefold() in by_folded and name not in self.other_names:
                        folded[by_folded[name.casefold()]] = found
        return folded | exact


def readings_of(outputs: Sequence[str], reads: Sequence[str], fail_on: str | None, columns: Sequence[str]) -> Readings:
    extracts = {}
    for text in reads:
        source, match = f"--read '{text[:80]}'", re.fullmatch(rf"([^=]+)=({_DRIVE}[^:]+):(.+)", text, re.DOTALL)
        if match is None:
            raise CutwiseError(f'{source}: this is not OUTPUT=FILE:REGEX. Write it like "Y=job.dat:Y is (\\S+)".')
        header = require_column(outputs, match[1].strip(), source=source, fix="These are the --outputs.")
        file, pattern = PurePath(match[2].strip()), _compiled(match[3], source)
        if file.anchor or ".." in file.parts:
            raise CutwiseError(
                f"{source}: a file outside the run's own folder may be left from another run. "
                "Have the solver write to its working folder, and give the file's name there."
            )
        if header in extracts or pattern.groups > 1:
            raise CutwiseError(f"{source}: give each output one pattern with one (group). Write others as (?:...).")
        extracts[header] = Extract(form_of(str(file), columns, source), pattern)
    sign = _compiled(fail_on, f"--fail-on '{fail_on[:80]}'") if fail_on else None
    return Readings(tuple(outputs), extracts, sign, frozenset(split_header(header)[0] for header in columns))


def _compiled(pattern: str, source: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as failure:
        raise CutwiseError(f"{source}: the regular expression is wrong ({failure}). Correct it.") from None


def _extracted(folder: Path, name: str, pattern: re.Pattern[str], header: str) -> Quantity:
    file = folder / name
    if not (file.is_file() and file.resolve().is_relative_to(folder.resolve())):
        raise CutwiseError(f"it wrote no file '{name}' in its folder")
    limits.check_limit(file.stat().st_size, limits.UNPACKED_BYTES, "bytes", name, "Have the solver write less.")
    text = file.read_text("utf-8-sig", errors="replace")
    for last in deque(pattern.finditer(text), maxlen=1):
        number, end = last[pattern.groups] or "", last.end(pattern.groups)
        return matched_quantity(header, number, text[end : end + 200].partition("\n")[0])
    raise CutwiseError(f"nothing in '{name}' matches the pattern for {header}")
