"""A model file's content as the records that it claims to be."""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from cutwise.store.archive import damaged
from cutwise.store.finite import first_not_finite

Record = TypeVar("Record")


@cache
def _adapter(record: type) -> Any:
    # Inside a list, plain dataclasses take this configuration.
    return pydantic.TypeAdapter(list[record], config={"arbitrary_types_allowed": True})  # type: ignore[valid-type]


def checked(record: type[Record], content: Any, path: Path) -> Record:
    kind: type = record
    _check_finite(content, path)  # first, since a record computes with its parts as it is built
    try:
        stored = _adapter(kind).validate_python([content])[0]
    except pydantic.ValidationError as failure:
        first = failure.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}") from None
    except TypeError as failure:
        raise damaged(path, str(failure)) from None
    _check_finite(stored, path)  # and again, since text such as "NaN" has become a number
    return stored


def _check_finite(content: Any, path: Path) -> None:
    if place := first_not_finite(content):
        raise damaged(path, f"{place} holds NaN or infinity")
