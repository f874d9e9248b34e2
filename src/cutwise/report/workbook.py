"""A response model as a workbook of live formulas, which needs no macros and no cutwise."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import is_number, parse_number
from cutwise.io.limits import check_limit
from cutwise.io.output import check_outputs, write_files
from cutwise.io.paths import PathLike
from cutwise.learn.validation import COVERAGE
from cutwise.report.blocks import SIMULATED_LABEL, Summary
from cutwise.report.profiler import accuracy_sentence
from cutwise.report.response import response_summary, skill_warning
from cutwise.response.expressions import Expression, count_numbers, evaluate_all, in_order
from cutwise.response.fitted import FittedResponse, interval_level
from cutwise.response.standin import LARGEST_ERROR, StandIn, make_stand_in
from cutwise.response.trials import PREDICTION_SUFFIXES, Factor
from cutwise.units import join_header, split_header

if TYPE_CHECKING:
    from cutwise.response.model import ResponseModel

_MOST_NUMBERS, _MOST_ROWS = 8_000_000, 1_000_000
_MODEL, _STEPS, _NUMBERS = "Model", "Steps", "Numbers"
_FUNCTIONS = {"max": "MAX", "min": "MIN", "exp": "EXP", "ln": "LN", "sqrt": "SQRT"}
_TOTALS = {"sum": "SUM", "squares": "SUMSQ", "least": "MIN"}


def export_workbook(
    model: "ResponseModel | FittedResponse", path: PathLike, *, level: float = COVERAGE
) -> dict[str, dict[str, float]]:
    """Write a response model as a workbook of live formulas, as ``cutwise response export`` does.

    On the first sheet, column A names each input and each result. Type a setting into column B, and read the
    predictions and their intervals below it. The workbook has no macros, and works in Excel and LibreOffice.

    Parameters
    ----------
    model : ResponseModel
        A fitted model, of any method.
    path : str or path
        The .xlsx file to write.
    level : float, default 0.9
        The share of new measurements that an interval should hold, from 0.5 to 0.999.

    Returns
    -------
    dict of str to dict
        For each output, the largest difference between the formulas and the model, as a share of the output's standard
        deviation: `prediction_error`, and `interval_error` for the ends of the interval.

    Examples
    --------
    >>> import cutwise
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 11.9]
    >>> errors = cutwise.export_workbook(cutwise.ResponseModel("linear").fit(X, y), "model.xlsx")
    >>> errors["y"]["prediction_error"] < 1e-6
    True
    """
    if (path := Path(path)).suffix.lower() != ".xlsx":
        raise CutwiseError(f"{path}: a workbook's name must end with .xlsx.")
    check_outputs(others=[path])
    if not (isinstance(model, FittedResponse) or hasattr(model, "validated")):
        raise CutwiseError("Only a ResponseModel can be written as a workbook.")
    fitted = model if isinstance(model, FittedResponse) else model.validated()
    stand_in = make_stand_in(fitted, range(len(fitted.surfaces)), interval_level(level))
    check_limit(count_numbers(stand_in.results), _MOST_NUMBERS, "numbers", path, "Fit fewer outputs in one model.")
    write_files({path: _workbook_bytes(fitted, stand_in)})
    return dict(zip(fitted.trials.output_names, stand_in.errors.values(), strict=True))


def export_summary(fitted: FittedResponse, errors: dict[str, dict[str, float]], path: Path) -> Summary:
    words = [f"Type a setting into column B of the first sheet of {path.name}, and read the predictions below it."]
    words += filter(None, [accuracy_sentence(errors), skill_warning(fitted)])
    is_good = all(max(own.values()) <= LARGEST_ERROR for own in errors.values())
    return Summary(path.name, " ".join(words), is_good, fitted.trials.is_simulated)


def _workbook_bytes(fitted: FittedResponse, stand_in: StandIn) -> bytes:
    import xlsxwriter

    buffer, setting = io.BytesIO(), fitted.trials.typical_setting()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        front, about = workbook.add_worksheet(_MODEL), workbook.add_worksheet("About")
        cells = _Cells(workbook, evaluate_all(stand_in.results, setting[None]))
        _write_inputs(workbook, front, cells, fitted, setting)
        for expression in in_order(stand_in.results):
            if expression.operation == "step":
                cells.write_step(expression)
        _write_results(workbook, front, cells, fitted, stand_in)
        _write_about(workbook, about, fitted, stand_in)
    return buffer.getvalue()


class _Cells:
    """The sheets of steps and of numbers. Each block lies below the last, and starts in column B."""

    def __init__(self, workbook: Any, values: dict[Expression, np.ndarray]) -> None:
        from xlsxwriter.utility import xl_col_to_name

        self.values, self._letters = values, xl_col_to_name
        self._sheets = {name: workbook.add_worksheet(name) for name in (_STEPS, _NUMBERS)}
        self._next_rows, self._first_rows = dict.fromkeys(self._sheets, 0), dict[Expression, int]()
        self._widths: dict[Expression, np.ndarray] = {}
        for sheet in self._sheets.values():
            sheet.set_column(0, 0, 48)

    def write_input(self, header: str, formula: str, value: float) -> None:
        """The inputs come first, so that input k is in row k."""
        self._sheets[_STEPS].write_formula(self._reserve(_STEPS, header, 1), 1, formula, None, value)

    def write_categories(self, factor: Factor) -> str:
        row = self._reserve(_NUMBERS, factor.header, 1)
        for column, category in enumerate(factor.categories, 1):
            self._sheets[_NUMBERS].write_string(row, column, category)
        return f"{_NUMBERS}!$B${row + 1}:${self._letters(len(factor.categories))}${row + 1}"

    def write_step(self, step: Expression) -> None:
        first = self._first_rows[step] = self._reserve(_STEPS, step.name, step.shape[0])
        for (row, column), value in np.ndenumerate(self.values[step][0]):
            formula = self.formula(step.operands[0], row, column)
            self._sheets[_STEPS].write_formula(first + row, column + 1, f"={formula}", None, value)

    def result(self, name: str, value: Expression) -> tuple[str, float]:
        """The address of a new cell with this single number, and the number."""
        row, number = self._reserve(_STEPS, name, 1), self.values[value].item()
        self._sheets[_STEPS].write_formula(row, 1, f"={self.formula(value, 0, 0)}", None, number)
        return f"{_STEPS}!B{row + 1}", number

    def formula(self, value: Expression, row: int, column: int) -> str:
        """One number of an expression, as a formula on the sheet of steps."""
        row, column = min(row, value.shape[0] - 1), min(column, value.shape[1] - 1)
        match value.operation:
            case "constant" if value.shape == (1, 1):
                return f"({number!r})".upper() if (number := value.numbers.item()) < 0 else repr(number).upper()
            case "constant":
                return f"{_NUMBERS}!{self._letters(column + 1)}{self._stored(value) + row + 1}"
            case "input":
                return f"B{value.numbers.item() + 1}"
            case "step":
                return f"{self._letters(column + 1)}{self._first_rows[value] + row + 1}"
            case "stack":
                return self.formula(value.operands[column], 0, 0)
            case "item":
                return self.formula(value.operands[0], row, value.numbers.item())
            case "product":
                first, place = self._stored(value), row * value.shape[1] + column
                width = self._widths[value][place]
                weights = f"{_NUMBERS}!{self._range(first + place, 1, width)}"
                return f"SUMPRODUCT({weights},{self._row(value.operands[0], row, width)})" if width else "0"
            case "ranked":
                everything = self._range(self._first_rows[value.operands[0]], *value.operands[0].shape)
                return f"SMALL({everything},{value.numbers[column] + 1})"
            case total if total in _TOTALS:
                return f"{_TOTALS[total]}({self._row(value.operands[0], row, value.operands[0].shape[1])})"
        parts = [self.formula(operand, row, column) for operand in value.operands]
        if value.operation in _FUNCTIONS:
            return f"{_FUNCTIONS[value.operation]}({','.join(parts)})"
        return f"IF({'>'.join(parts)},1,0)" if value.operation == ">" else f"({value.operation.join(parts)})"

    def _row(self, step: Expression, row: int, width: int) -> str:
        return self._range(self._first_rows[step] + min(row, step.shape[0] - 1), 1, width)

    def _range(self, first: int, rows: int, columns: int) -> str:
        return f"B{first + 1}" + (f":{self._letters(columns)}{first + rows}" if rows * columns > 1 else "")

    def _stored(self, value: Expression) -> int:
        """The first row of an expression's numbers. The zeros at the end of a matrix's rows are left out."""
        if value not in self._first_rows:
            rows = value.numbers.reshape(-1, value.numbers.shape[-1])
            is_needed = (rows != 0) | (value.operation == "constant")
            widths = self._widths[value] = (is_needed * np.arange(1, rows.shape[1] + 1)).max(axis=1)
            first = self._first_rows[value] = self._reserve(_NUMBERS, "", len(rows))
            for row, (numbers, width) in enumerate(zip(rows.tolist(), widths, strict=True), first):
                for column, number in enumerate(numbers[:width], 1):
                    self._sheets[_NUMBERS].write_number(row, column, number if abs(number) > 1e-300 else 0)
        return self._first_rows[value]

    def _reserve(self, sheet: str, name: str, rows: int) -> int:
        first = self._next_rows[sheet]
        check_limit(first + rows, _MOST_ROWS, "rows", "The workbook", "Fit fewer outputs in one model.")
        self._next_rows[sheet] += rows
        if name:
            self._sheets[sheet].write_string(first, 0, name)
        return first


def _write_inputs(workbook: Any, sheet: Any, cells: _Cells, fitted: FittedResponse, setting: np.ndarray) -> None:
    style = {"bg_color": "#FFF9DB", "border": 1, "border_color": "#BBBBBB", "align": "right"}
    number, text = workbook.add_format(style), workbook.add_format(style | {"num_format": "@"})
    for row, (factor, tried) in enumerate(zip(fitted.trials.factors, fitted.trials.settings.T, strict=True)):
        sheet.write_string(row, 0, factor.header)
        typed = f"{_MODEL}!B{row + 1}"
        if not factor.categories:
            sheet.write_number(row, 1, setting[row], number)
            sheet.write_string(row, 2, f"Tried from {tried.min():g} to {tried.max():g}.")
            cells.write_input(factor.header, f"=IF(ISNUMBER({typed}),{typed},NA())", setting[row])
            continue
        names = cells.write_categories(factor)
        sheet.write_string(row, 1, factor.categories[int(setting[row])], text)
        sheet.write_string(row, 2, f"One of: {listing(factor.categories, 12)}.")
        sheet.data_validation(row, 1, row, 1, {"validate": "list", "source": f"={names}"})
        cells.write_input(factor.header, _category_index(factor, typed, names), setting[row])


def _category_index(factor: Factor, typed: str, names: str) -> str:
    """MATCH alone would read * and ? in a name as wildcards, and would tell the number 2 from the text 2."""
    same = [
        f'EXACT(LOWER(TRIM({typed}&"")),LOWER(TRIM(INDEX({names},1,{place}))))'
        for place in range(1, len(factor.categories) + 1)
    ]
    for place, name in enumerate(factor.categories):
        if is_number(name) and np.isfinite(number := parse_number(name) or 0):
            same[place] = f"OR({same[place]},AND(ISNUMBER({typed}),{typed}={number:.15G}))"
    return "=" + "".join(f"IF({test},{index}," for index, test in enumerate(same)) + "NA()" + ")" * len(same)


def _write_results(workbook: Any, sheet: Any, cells: _Cells, fitted: FittedResponse, stand_in: StandIn) -> None:
    trials, bold = fitted.trials, workbook.add_format({"bold": True})
    inputs, level = len(trials.factors), f"{100 * stand_in.level:g}%"
    notes = "The prediction.", f"The {level} interval of one new measurement starts here,", "and ends here."
    names, row = [factor.header for factor in trials.factors], inputs
    for (header, output), values in zip(stand_in.outputs.items(), trials.values.T, strict=True):
        (name, unit), digits = split_header(header), _number_format(values)
        for suffix, end, note in zip(PREDICTION_SUFFIXES, output.ends, notes, strict=True):
            names.append(join_header(f"{name}_{suffix}", unit))
            (address, value), is_main = cells.result(names[-1], end), end is output.ends[0]
            sheet.write_string(row, 0, names[-1], bold if is_main else None)
            sheet.write_formula(
                row, 1, f"={address}", workbook.add_format({"bold": is_main, "num_format": digits}), value
            )
            sheet.write_string(row, 2, f"{note} {skill_warning(fitted, [header]) * is_main}".strip())
            row += 1

    flags = {code: cells.result(code, flag) for code, flag in stand_in.warnings.items()}
    # Each code is read from the cell that names its flag, so that no name becomes part of a formula.
    codes = "&".join(f'IF({address}>0,{address.replace("!B", "!A")}&" ","")' for address, _ in flags.values())
    is_typed = f"COUNT({_STEPS}!B1:B{inputs})={inputs}"
    formula = f'=IF({is_typed},TRIM({codes}),"An input is empty, or is not a number or a known category.")'
    sheet.write_string(row, 0, "warning")
    warning = " ".join(code for code, (_, value) in flags.items() if value > 0)
    sheet.write_formula(row, 1, formula, workbook.add_format({"font_color": "#C0271A", "text_wrap": True}), warning)
    sheet.write_string(row, 2, "It is empty unless the setting is outside the trials, or is where runs failed.")
    alarm = workbook.add_format({"bg_color": "#F8CBAD"})
    sheet.conditional_format(inputs, 1, row, 1, {"type": "formula", "criteria": f'=$B${row + 1}<>""', "format": alarm})
    if trials.is_simulated:
        sheet.write_string(row + 2, 2, SIMULATED_LABEL, bold)
    sheet.set_column(0, 0, min(max(map(len, names)) + 4, 70))
    sheet.set_column(1, 1, 26)
    sheet.set_column(2, 2, 72, workbook.add_format({"font_color": "#555555", "indent": 1}))
    sheet.fit_to_pages(1, 0)


def _number_format(values: np.ndarray) -> str:
    """Enough decimals for a thousandth of the values' range, and for three digits of the smallest."""
    sizes = np.r_[np.nanmax(values) - np.nanmin(values), 10 * np.abs(values)]
    decimals = 3 - int(np.floor(np.log10(sizes[sizes > 0].min()))) if (sizes > 0).any() else 0
    return f"{0:.{max(decimals, 0)}f}" if decimals <= 8 else "0.0000E+00"


def _write_about(workbook: Any, sheet: Any, fitted: FittedResponse, stand_in: StandIn) -> None:
    summary, errors = (
        response_summary(fitted),
        dict(zip(fitted.trials.output_names, stand_in.errors.values(), strict=True)),
    )
    usage = (
        f"Type a setting into the yellow cells of the sheet {_MODEL}. "
        f"The sheets {_STEPS} and {_NUMBERS} hold the calculation, so do not change them."
    )
    rows: list[Sequence[str]] = [[summary.title], *[[SIMULATED_LABEL]] * summary.is_simulated, [usage]]
    rows += [[summary.conclusion], [accuracy_sentence(errors)]]
    for section in summary.sections:
        rows += [[], [section.title], *[[section.text]] * bool(section.text)]
        rows += [row for table in section.tables for row in [table.headers, *table.cells()] if row]
    wrapped = workbook.add_format({"text_wrap": True, "valign": "top"})
    sheet.set_column(0, 8, 15)
    for row, texts in enumerate(rows):
        for column, text in enumerate(texts):
            if column == len(texts) - 1 < 8:
                sheet.merge_range(row, column, row, 8, "", wrapped)
                sheet.set_row(row, min(15 * (1 + len(text) // (14 * (9 - column))), 400))
            sheet.write_string(row, column, text, wrapped)
    sheet.fit_to_pages(1, 0)
