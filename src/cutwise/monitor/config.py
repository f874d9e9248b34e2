"""The configuration file of `--config`: several machines, and a model or limits for each tool."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.paths import PathLike, open_input
from cutwise.monitor.events import Name, machine_name, validated

_Number = Annotated[float, Field(strict=True)]


class ToolConfig(BaseModel):
    """Each key has the meaning of the option with its name. Unknown keys are refused, so that none is misspelt."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    model: Path | None = None
    risk: _Number | None = None
    rise: _Number | None = None
    overload: _Number | None = None


class MachineConfig(ToolConfig):
    source: str = Field(repr=False)
    devices: Path | None = None
    device: str | None = None
    roles: dict[str, str] | None = None
    channels: list[str] | None = None
    rate: _Number | None = None
    new_tool: bool | None = None
    at: dict[str, float | str] | None = None
    silence: _Number | None = None
    nodes: dict[str, str] | None = None
    event_nodes: dict[str, str] | None = None
    security: str | None = Field(None, repr=False)
    ca_file: Path | None = None
    tools: dict[Name, ToolConfig] = {}

    def options(self) -> dict[str, Any]:
        """The keys that were given, and that are parameters of `Monitor` as they stand."""
        return self.model_dump(exclude={"model", "risk", "channels", "rate", "tools"}, exclude_none=True)


class _Config(BaseModel):
    model_config = ConfigDict(extra="forbid")

    machines: Annotated[dict[str, MachineConfig], Field(min_length=1)]


def read_config(path: PathLike) -> dict[str, MachineConfig]:
    """The machines by name. Paths in the file are taken from its own folder."""
    with open_input(path) as file:
        text = file.read(limits.LINE_BYTES + 1)
    limits.check_limit(len(text), limits.LINE_BYTES, "bytes", path, "Check that it is the configuration.")
    try:
        machines = validated(TypeAdapter(_Config), tomllib.loads(text.decode("utf-8-sig")), "configuration").machines
    except (ValueError, RecursionError) as failure:
        raise CutwiseError(f"{path}: {str(failure).removesuffix('.')}. Correct the file.") from None

    def anchored(own: ToolConfig) -> dict[str, Any]:
        return {key: Path(path).parent / value for key, value in own if isinstance(value, Path)}

    def with_paths(own: MachineConfig) -> MachineConfig:
        source = own.source if "://" in own.source or own.source == "-" else str(Path(path).parent / own.source)
        tools = {name: tool.model_copy(update=anchored(tool)) for name, tool in own.tools.items()}
        return own.model_copy(update=anchored(own) | {"source": source, "tools": tools})

    return {machine_name(name): with_paths(own) for name, own in machines.items()}
