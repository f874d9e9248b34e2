"""The `.cutwise` file: a zip of `model.json` and NumPy arrays. Nothing in it is ever run."""

import dataclasses
import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.limits import UNPACKED_BYTES
from cutwise.io.paths import open_input
from cutwise.store.finite import first_not_finite

FORMAT_VERSION = 1
_DOCUMENT = "model.json"
_ARRAY = "$array"
_NUMBERS = "fib"  # kinds of array
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    RuntimeError,
    OverflowError,
)


def pack(kind: str, content: Any) -> bytes:
    """The same content always gives the same bytes."""
    members: dict[str, bytes] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in _NUMBERS:
            name, buffer = f"{len(members)}.npy", io.BytesIO()
            np.lib.format.write_array(buffer, np.ascontiguousarray(value), version=(1, 0), allow_pickle=False)
            members[name] = buffer.getvalue()
            return {_ARRAY: name}
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return plain(value)

    if place := first_not_finite(content):
        raise CutwiseError(f"The fit has failed: {place} holds NaN or infinity. Check the data and the settings.")
    document = {"format": "cutwise", "version": FORMAT_VERSION, "kind": kind, "content": content}
    text = json.dumps(document, default=encode, indent=1)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {_DOCUMENT: text.encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def plain(value: Any) -> Any:
    """A setting as JSON can hold it, whichever kind of number, path or collection the caller gave."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {key: plain(own) for key, own in value.items()}
    if isinstance(value, Iterable):
        return [plain(own) for own in (sorted(value) if isinstance(value, set | frozenset) else value)]
    return float(value) if hasattr(value, "__float__") else str(value)


def unpack(path: Path) -> tuple[str, Any]:
    """The kind of model, and its content as plain values and arrays."""
    try:
        with open_input(path) as file, zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > UNPACKED_BYTES:
                raise CutwiseError(
                    f"{path}: it unpacks to over {UNPACKED_BYTES // 2**20} MB, more than any model. Fit it again."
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
            return str(document["kind"]), document["content"]
    except CutwiseError:
        raise
    except (*_DAMAGE, OSError) as failure:
        raise damaged(path, str(failure)) from None


def is_model_file(path: Path) -> bool:
    if path.suffix.lower() == ".cutwise":
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return _DOCUMENT in archive.namelist()
    except (*_DAMAGE, OSError):
        return False


def damaged(path: Path, cause: str) -> CutwiseError:
    return CutwiseError(
        f"{path}: this is not a cutwise model, or it is damaged ({cause[:120]}). Copy it again, or fit it again."
    )


def _check_version(document: Mapping[str, Any], path: Path) -> None:
    if document["format"] != "cutwise" or document["version"] < 1:
        raise ValueError("another program wrote it")
    if document["version"] > FORMAT_VERSION:
        raise CutwiseError(
            f"{path}: a newer cutwise wrote it, in format version {document['version']}; "
            f"this one reads up to {FORMAT_VERSION}. Upgrade cutwise."
        )


def _read_array(data: bytes) -> np.ndarray:
    """Only numbers, and only as many as the bytes hold, whatever the header claims."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in _NUMBERS:
        raise ValueError(f"an array holds {dtype}")
    return np.frombuffer(data, dtype, math.prod(shape), stream.tell()).reshape(shape).copy()
