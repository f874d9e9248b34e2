"""A digest of cutwise's own code, so that nothing made by other code is taken for this code's."""

from functools import cache
from pathlib import Path

import xxhash

_PACKAGE = Path(__file__).parents[1]


@cache
def code_digest(*layers: str) -> str:
    """Of these packages, or of all. The version number would not do: it stays the same between commits."""
    files = [file for layer in layers or ("",) for file in (_PACKAGE / layer).rglob("*.py")]
    # Sorted by content, so that neither the order of files nor Windows' line ends count.
    return xxhash.xxh3_64_hexdigest(b"".join(sorted(file.read_bytes().replace(b"\r", b"") for file in files)))
