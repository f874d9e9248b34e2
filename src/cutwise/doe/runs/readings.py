"""A run's results, from what it printed or from a file in its folder."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from cutwise.doe.runs.placeholders import Form, form_of
from cutwise.doe.runs.process import COMPLAINTS, PRINTED
from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.columns import require_column
from cutwise.io.typed_numbers import typed_number
from cutwise.units import factor, is_unit, split_header

_RESULT_LINE = re.compile(r"([^=]{1,200})=\s*(\S*)[ \t]*(\S*)")
_BARE_EXPONENT = re.compile(r"^([+-]?\d?\.\d+)([+-]\d{3})$")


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

    def read(self, folder: Path, row: Mapping[str, str]) -> tuple[dict[str, float], dict[str, str]]:
        """The outputs that were found, and why each other one was not."""
        printed = self._printed(folder) if len(self.extracts) < len(self.outputs) else {}
        values, reasons = {}, {}
        for header in self.outputs:
            try:
                if extract := self.extracts.get(header):
                    values[header] = _extracted(folder, extract.file.fill(row), extract.pattern, header)
                elif header in printed:
                    values[header] = _in_unit_of(header, *printed[header])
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
        """Each output's last value, and the unit that came with it."""
        names, exact, folded = {split_header(header)[0]: header for header in self.outputs}, {}, {}
        by_folded = {name.casefold(): header for name, header in names.items()}
        with (folder / PRINTED).open(encoding="utf-8-sig", errors="replace") as log:
            while line := log.readline(limits.LINE_BYTES):
                if "=" in line and (match := _RESULT_LINE.match(line)):
                    name, unit = split_header(match[1])
                    if name in names:
                        exact[names[name]] = match[2], unit or match[3]
                    elif name.casefold() in by_folded and name not in self.other_names:
                        folded[by_folded[name.casefold()]] = match[2], unit or match[3]
        return folded | exact


def readings_of(outputs: Sequence[str], reads: Sequence[str], fail_on: str | None, columns: Sequence[str]) -> Readings:
    extracts = {}
    for text in reads:
        source, match = f"--read '{text[:80]}'", re.fullmatch(r"([^=]+)=([^:]+):(.+)", text, re.DOTALL)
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


def _extracted(folder: Path, name: str, pattern: re.Pattern[str], header: str) -> float:
    file = folder / name
    if not (file.is_file() and file.resolve().is_relative_to(folder.resolve())):
        raise CutwiseError(f"it wrote no file '{name}' in its folder")
    limits.check_limit(file.stat().st_size, limits.UNPACKED_BYTES, "bytes", name, "Have the solver write less.")
    found = pattern.findall(file.read_text("utf-8-sig", errors="replace"))
    if not found:
        raise CutwiseError(f"nothing in '{name}' matches the pattern for {header}")
    return _in_unit_of(header, found[-1].strip(), "")


def _in_unit_of(header: str, text: str, given: str) -> float:
    # Fortran writes 1.5D+03, and 1.5-103 when the exponent has three digits.
    number = typed_number(re.sub(r"(?<=[\d.])[dD](?=[+-]?\d)", "e", _BARE_EXPONENT.sub(r"\1e\2", text.rstrip(",;"))))
    if number is None or not math.isfinite(number):
        raise CutwiseError(f"it gave '{text[:40]}' for {header}, which is not a finite number")
    unit, given = split_header(header)[1], given.strip("[](),;")
    scale = factor(given, unit)
    if scale is None and unit and is_unit(given) and given.casefold() != unit.casefold():
        raise CutwiseError(f"it gave {header} in {given}, which cannot be converted")
    return number * (scale or 1.0)
