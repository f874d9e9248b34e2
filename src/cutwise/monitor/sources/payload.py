"""An MQTT message: an event, or a block of samples as JSON or as binary floats. docs/live.md describes it."""

import re
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter

from cutwise.errors import CutwiseError
from cutwise.monitor.events import Event, Message, Name, Number, read_event, validated

_MOST_BYTES = 2**23
_MOST_CHANNELS, _FASTEST = 64, 1e7
_LONGEST_HEADER = 2**16
_IS_EVENT = re.compile(rb'"event"\s*:')


class _Header(Message):
    seq: Annotated[int, Field(ge=0, lt=2**63)]
    rate: Annotated[Number, Field(gt=0, le=_FASTEST)] | None = None


class _Binary(_Header):
    channels: Annotated[tuple[Name, ...], Field(min_length=1, max_length=_MOST_CHANNELS)]


class _Text(_Header):
    samples: Annotated[
        dict[
            Name,
            Annotated[list[Annotated[float, Field(strict=True, allow_inf_nan=True)] | None], Field(fail_fast=True)],
        ],
        Field(min_length=1, max_length=_MOST_CHANNELS),
    ]


_BINARY, _TEXT = TypeAdapter(_Binary), TypeAdapter(_Text)


@dataclass(frozen=True)
class Samples:
    run: str | None
    seq: int
    rate: float | None
    headers: tuple[str, ...]
    values: np.ndarray  # (channels, samples)


def decode(payload: bytes) -> Samples | Event:
    if len(payload) > _MOST_BYTES:
        raise CutwiseError(f"This message has over {_MOST_BYTES:,} bytes, which is the limit. Send smaller blocks.")
    end = payload.find(b"\0", 0, _LONGEST_HEADER)
    if end >= 0:
        binary = validated(_BINARY, payload[:end], "block's header")
        count, size = len(binary.channels), len(payload) - end - 1
        if size == 0 or size % (4 * count):
            raise CutwiseError(f"This block's {size:,} bytes are not rows of {count} floats of 4 bytes. Send float32.")
        values = np.frombuffer(payload, "<f4", offset=end + 1).reshape(-1, count).T
        return Samples(binary.run, binary.seq, binary.rate, binary.channels, values)
    if len(payload) <= _LONGEST_HEADER and _IS_EVENT.search(payload):
        return read_event(payload)
    text = validated(_TEXT, payload, "block")
    if len(lengths := set(map(len, text.samples.values()))) > 1 or 0 in lengths:
        raise CutwiseError("This block's channels are empty, or differ in length. Send as many samples of each.")
    values = np.array(list(text.samples.values()), np.float64)
    return Samples(text.run, text.seq, text.rate, tuple(text.samples), values)
