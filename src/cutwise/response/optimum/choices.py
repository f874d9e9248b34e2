"""What a factor may be set to, as the user types it: `A=10:20`, `B=1,2,5` or `coolant=dry,flood`."""

import math
import re
from dataclasses import dataclass

import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.typed_numbers import has_number_first, is_number, typed_number
from cutwise.io.variables import category_keys
from cutwise.response.factors import LARGEST


@dataclass(frozen=True)
class Choice:
    header: str
    span: tuple[float, float] | None = None  # any value between these
    numbers: tuple[float, ...] = ()  # or one of these
    texts: tuple[str, ...] = ()  # the listed levels, as typed

    @property
    def is_category(self) -> bool:
        return not (self.span or self.numbers)


def parse_choice(text: str, option: str = "--factor") -> Choice:
    header, _, given = (part.strip() for part in text.partition("="))
    source = f"{option} '{text[:80]}'"
    if not (header and given):
        raise CutwiseError(f'{source}: this is not NAME=VALUES. Write it like "A=10:20" or "B=1,2,5".')
    ends = [end.strip() for end in given.split(":")]
    is_listed = ";" in given or ("," in given and not all(map(is_number, ends)) and len(ends) > 2)
    if len(ends) > 1 and not is_listed:
        numbers = [_number(end, source) for end in ends]
        if len(numbers) != 2 or numbers[1] - numbers[0] <= 1e-9 * max(map(abs, numbers)):
            raise CutwiseError(f"{source}: a range is LOW:HIGH, the lower first. For steps, list them: 10,15,20.")
        return Choice(header, span=(numbers[0], numbers[1]))

    texts = tuple(level.strip() for level in given.split(";" if ";" in given else ",") if level.strip())
    if not texts or re.fullmatch(r"-?[\d.]+\s*(-|\u2013|\.\.+|to)\s*-?[\d.]+", given):
        raise CutwiseError(f'{source}: write a range with a colon, like "A=10:20", or levels like "B=1,2,5".')
    # As in a table, a few words among numbers are slips.
    is_numeric = 2 * sum(map(is_number, texts)) >= len(texts) or all(has_number_first(t) and " " in t for t in texts)
    levels = tuple(_number(level, source) for level in texts) if is_numeric else ()
    if len(set(levels or category_keys(pl.Series(texts)))) < len(texts):
        raise CutwiseError(f"{source}: a level is listed twice. With decimal commas, part the levels by semicolons.")
    return Choice(header, numbers=levels, texts=texts)


def _number(text: str, source: str) -> float:
    number = typed_number(text)
    if number is None or not math.isfinite(number) or abs(number) > LARGEST:
        raise CutwiseError(
            f"{source}: '{text[:40]}' is not a plain number. Use a decimal point, and put a unit with the name, "
            'as in "A [mm]=10:20".'
        )
    return number
