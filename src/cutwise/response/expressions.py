"""Arithmetic on small tables of numbers, which NumPy, a spreadsheet and a page's script can all carry out.

An expression has the shape (rows, columns) for each setting, and shapes broadcast as in NumPy.
`report/workbook.py` writes expressions as formulas, and `report/profiler.js` computes them in a browser.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_NONE = np.empty(0)
_BLOCK = 32  # settings at a time, which bounds the memory
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, ">": lambda a, b: (a > b) * 1.0,
    "max": np.maximum, "min": np.minimum, "exp": np.exp, "ln": np.log, "sqrt": np.sqrt,
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Expression:
    """An operation on other expressions. Build it with the functions of this module, and with `+ - * / >`."""

    operation: str
    shape: tuple[int, int]
    operands: tuple["Expression", ...] = ()
    numbers: np.ndarray = field(default_factory=lambda: _NONE)  # a constant's values, a matrix, or an index
    name: str = ""  # of a step

    __array_ufunc__ = None  # so that an array on the left of an operator leaves the work to this class

    def __add__(self, other: "Operand") -> "Expression":
        return apply("+", self, other)

    def __sub__(self, other: "Operand") -> "Expression":
        return apply("-", self, other)

    def __mul__(self, other: "Operand") -> "Expression":
        return apply("*", self, other)

    def __truediv__(self, other: "Operand") -> "Expression":
        return apply("/", self, other)

    def __gt__(self, other: Any) -> "Expression":
        return apply(">", self, other)

    def __lt__(self, other: float) -> "Expression":
        return apply(">", other, self)


Operand = Expression | np.ndarray | float


def constant(value: Operand) -> Expression:
    """An array of one dimension is a single row."""
    if isinstance(value, Expression):
        return value
    numbers = np.atleast_2d(np.asarray(value, np.float64))
    return Expression("constant", (numbers.shape[0], numbers.shape[1]), numbers=numbers)


def input_value(factor: int) -> Expression:
    """The number that a setting has for this factor."""
    return Expression("input", (1, 1), numbers=np.array([factor]))


def apply(operation: str, *operands: Operand) -> Expression:
    """One of the operations that act on each number by itself. A comparison gives 1 or 0."""
    parts = tuple(map(constant, operands))
    rows, columns = np.broadcast_shapes(*(part.shape for part in parts))
    return Expression(operation, (rows, columns), parts)


def step(name: str, value: Operand) -> Expression:
    """The same value, which a workbook keeps in cells of its own. The functions below take only steps."""
    return Expression("step", constant(value).shape, (constant(value),), name=name)


def side_by_side(name: str, values: Sequence[Operand]) -> Expression:
    """A step of one row, with a column for each of these single numbers."""
    parts = tuple(map(constant, values))
    return step(name, Expression("stack", (1, len(parts)), parts))


def item(values: Expression, column: int) -> Expression:
    return Expression("item", (values.shape[0], 1), (values,), np.array([column]))


def product(matrices: np.ndarray, values: Expression) -> Expression:
    """Each row's matrix times the row's first so many numbers. `matrices` has the shape (rows, results, numbers)."""
    matrices = matrices if matrices.ndim == 3 else np.atleast_2d(matrices)[None]
    return Expression("product", (len(matrices), matrices.shape[1]), (values,), matrices)


def row_total(operation: str, values: Expression) -> Expression:
    """The "sum", the sum of "squares", or the "least" of each row."""
    return Expression(operation, (values.shape[0], 1), (values,))


def ranked(values: Expression, ranks: Sequence[int]) -> Expression:
    """One row with the numbers that have these places, from 0, when all the numbers are sorted."""
    return Expression("ranked", (1, len(ranks)), (values,), np.array(ranks))


def equals(index: Expression, value: float) -> Expression:
    """Whether a category's index is this one."""
    return (index > value - 0.5) * (index < value + 0.5)


def squared_distances(point: Expression, others: np.ndarray) -> Expression:
    """One row with the squared distance from a step of one row to each row of `others`."""
    return product(-2 * others, point) + (others**2).sum(axis=1) + row_total("squares", point)


def in_order(results: Iterable[Expression]) -> list[Expression]:
    """Every expression that the results need, each once, and after its operands."""
    found: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in found:
            for operand in expression.operands:
                visit(operand)
            found[expression] = None

    for result in results:
        visit(result)
    return list(found)


def count_numbers(results: Iterable[Expression]) -> int:
    """The most cells that a workbook needs for these results."""
    return sum(own.numbers.size + (own.operation == "step") * own.shape[0] * own.shape[1] for own in in_order(results))


def evaluate_all(results: Iterable[Expression], settings: np.ndarray) -> dict[Expression, np.ndarray]:
    """The value of each expression that the results need, of shape (settings or 1, rows, columns)."""
    values: dict[Expression, np.ndarray] = {}
    for expression in in_order(results):
        values[expression] = _compute(expression, [values[own] for own in expression.operands], settings)
    return values


def evaluate(results: Sequence[Expression], settings: np.ndarray) -> np.ndarray:
    """Results that are single numbers, of shape (results, settings)."""
    found = np.empty((len(results), len(settings)))
    for block in (slice(start, start + _BLOCK) for start in range(0, len(settings), _BLOCK)):
        values = evaluate_all(results, settings[block])
        for row, result in zip(found, results, strict=True):
            row[block] = values[result].ravel()
    return found


def _compute(expression: Expression, operands: list[np.ndarray], settings: np.ndarray) -> np.ndarray:
    numbers = expression.numbers
    match expression.operation:
        case "constant":
            return numbers[None]
        case "input":
            return settings[:, None, numbers]
        case "step":
            return operands[0]
        case "stack":
            return np.concatenate(np.broadcast_arrays(*operands), axis=2)
        case "item":
            return operands[0][..., numbers]
        case "product":
            return (numbers @ operands[0][..., : numbers.shape[2]].transpose(1, 2, 0)).transpose(2, 0, 1)
        case "sum":
            return operands[0].sum(axis=2, keepdims=True)
        case "squares":
            return (operands[0] ** 2).sum(axis=2, keepdims=True)
        case "least":
            return operands[0].min(axis=2, keepdims=True)
        case "ranked":
            return np.sort(operands[0].reshape(len(operands[0]), 1, -1))[..., numbers]
    return _ELEMENTWISE[expression.operation](*operands)
