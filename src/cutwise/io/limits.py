"""The size limits for inputs. docs/files.md lists them."""

from cutwise.errors import CutwiseError

COLUMNS = 16_384
CHANNELS = 2_048
LINE_BYTES = 2**20
UNPACKED_BYTES = 2**30  # for a workbook, a model, or any file that is read into memory
XML_BYTES = 2**25  # of one MTConnect document
JSON_BYTES = 2**28  # of one SINUMERIK capture
RUNS = 100_000  # in one plan
SHEET_CELLS = 50_000_000


def check_limit(amount: int, limit: int, what: str, source: object, fix: str = "Split the file.") -> None:
    if amount > limit:
        raise CutwiseError(f"{source}: it has over {limit:,} {what}, which is the limit. {fix}")
