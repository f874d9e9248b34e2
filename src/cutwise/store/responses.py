"""Response models, which the commands save and load without scikit-learn."""

from dataclasses import dataclass
from pathlib import Path

from cutwise.errors import CutwiseError
from cutwise.response.fitted import FittedResponse
from cutwise.store.archive import pack, unpack
from cutwise.store.checked import checked

RESPONSE = "response model"


@dataclass(frozen=True)
class StoredResponse:
    fitted: FittedResponse
    has_names: bool  # else it was fitted on an array, whose columns go by position
    is_flat: bool  # Python gets a value for each row, not a column for each output

    def __post_init__(self) -> None:
        if not self.fitted.validation:
            raise ValueError("it holds no validation")


def response_bytes(fitted: FittedResponse) -> bytes:
    return pack(RESPONSE, StoredResponse(fitted, True, len(fitted.surfaces) == 1))


def load_response(path: Path) -> FittedResponse:
    kind, content = unpack(path)
    if kind != RESPONSE:
        raise CutwiseError(f"{path}: this is not a response model. Make one with `cutwise response fit`.")
    return checked(StoredResponse, content, path).fitted
