"""The `.cutwise` file: a zip of `model.json` and NumPy arrays. Nothing in it is ever run."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.limits import UNPACKED_BYTES
from cutwise.io.paths import open_input
from cutwise.store.migrations import FORMAT_VERSION, migrate
from cutwise.store.schema import from_content, to_content

_DOCUMENT = "model.json"
_ARRAY = "$array"
_HEADER_START = 10  # bytes into an array's file; the header is one line of text
_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_DAMAGE = (*_BROKEN_ZIP, LookupError, ValueError, TypeError, AttributeError, OverflowError)  # or wrong content


def pack(kind: str, schema: Any, model: Any) -> bytes:
    """The bytes of a model's file. The same model always gives the same bytes."""
    members: dict[str, bytes] = {}

    def stored(array: np.ndarray) -> dict[str, str]:
        name, buffer = f"{len(members)}.npy", io.BytesIO()
        np.lib.format.write_array(buffer, np.ascontiguousarray(array), version=(1, 0), allow_pickle=False)
        members[name] = buffer.getvalue()
        return {_ARRAY: name}

    content = to_content(model)
    try:
        from_content(schema, content)  # so that no file is written that would not open
    except ValueError as failure:
        raise CutwiseError(f"The fit has failed ({failure}). Check the data and the parameters.") from None
    document = {"format": "cutwise", "version": FORMAT_VERSION, "kind": kind, "content": content}
    text = json.dumps(document, default=stored)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {_DOCUMENT: text.encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # compressing would save a quarter, and take most of the time
    return buffer.getvalue()


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[str, Any]]:
    """The kind of model, and its content in the current format, as plain values and arrays.

    Build the model inside the `with` block, so that content that does not fit is reported as a damaged file.
    """
    try:
        with open_input(path) as file, zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > UNPACKED_BYTES:
                raise CutwiseError(
                    f"{path}: it unpacks to over {UNPACKED_BYTES // 2**20} MB, which no model does. Fit it again."
                )
            text = archive.read(_DOCUMENT)
            _check_version(json.loads(text), path)
            unread = set(archive.namelist())

            def decode(item: dict[str, Any]) -> Any:
                if _ARRAY not in item:
                    return item
                unread.remove(item[_ARRAY])  # each once, or the limit on size would mean nothing
                return _read_array(archive.read(item[_ARRAY]))

            document = json.loads(text, object_hook=decode)
        migrate(document["kind"], document["content"], document["version"])
        yield str(document["kind"]), document["content"]
    except CutwiseError:
        raise
    except _DAMAGE as failure:
        raise CutwiseError(
            f"{path}: this is not a cutwise model, or it is damaged ({failure!s:.120}). Copy it again, or fit it again."
        ) from None


def is_model_file(path: Path) -> bool:
    if path.suffix.lower() == ".cutwise":
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return _DOCUMENT in archive.namelist()
    except _DAMAGE:
        return False


def _check_version(document: Mapping[str, Any], path: Path) -> None:
    if document["format"] != "cutwise" or document["version"] < 1:
        raise ValueError("another program wrote it")
    if document["version"] > FORMAT_VERSION:
        raise CutwiseError(
            f"{path}: a newer cutwise wrote this model, in format version {document['version']}. "
            f"This cutwise reads versions up to {FORMAT_VERSION}. Upgrade cutwise."
        )


def _read_array(data: bytes) -> np.ndarray:
    """Only numbers, and only as many as the bytes hold, whatever the header claims."""
    start = data.index(b"\n", _HEADER_START) + 1
    shape, dtype = _read_header(data[:start])
    return np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape).copy()


@lru_cache(maxsize=64)  # parsing a header takes longer than reading its array, and most arrays share theirs
def _read_header(header: bytes) -> tuple[tuple[int, ...], np.dtype]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "fib":
        raise ValueError(f"an array holds {dtype}")
    return shape, dtype
