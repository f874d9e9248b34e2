"""From what the user typed to a source, with every option that does not fit it refused."""

import math
from pathlib import Path

from cutwise.errors import CutwiseError
from cutwise.monitor.address import MQTT, MQTT_TLS, OPC_UA, Address, is_address, parse_address
from cutwise.monitor.judges.by_model import ModelJudge
from cutwise.monitor.judges.judge import Judge
from cutwise.monitor.settings import Settings
from cutwise.monitor.sources.folder import SETTLE, Folder
from cutwise.monitor.sources.pipe import Pipe
from cutwise.monitor.sources.replay import RecordingReplay, StudyReplay
from cutwise.monitor.sources.source import Source
from cutwise.monitor.sources.study_cuts import StudyCuts
from cutwise.wear.ready_features import ReadyFeatures
from cutwise.wear.stream import with_conditions
from cutwise.wear.study import is_study, read_study, study_of_recordings

STANDARD_INPUT = "-"


def address_of(source: str) -> Address | None:
    return parse_address(source, "source", (MQTT, MQTT_TLS, OPC_UA)) if is_address(source) else None


def open_source(given: Settings, judge: Judge) -> tuple[Source, list[Path]]:
    """Also the files that it reads."""
    text = str(given.source)
    address, path = address_of(text), Path(text)
    is_stream = address is not None or text == STANDARD_INPUT
    if not is_stream and not path.exists():
        raise CutwiseError(f"--source {path}: there is no such file or folder. Check the path.")
    is_replay, tool = not is_stream and not path.is_dir(), given.tool or (given.model.tool if given.model else None)
    is_of_tables = isinstance(judge, ModelJudge) and isinstance(judge.fitted.inputs, ReadyFeatures)
    is_table = is_replay and (is_of_tables or is_study(path, tool, given.reading.dialect))
    scheme, is_trimmed = address.scheme if address else None, (given.reading.start, given.reading.stop) != (None, None)
    for option, is_given, fits, what in (
        ("--speed", given.speed is not None, is_replay, "a replay"),
        ("--settle", given.settle is not None, not is_stream and not is_replay, "a folder"),
        ("--node", given.nodes or given.event_nodes or given.security, scheme == OPC_UA, "OPC UA"),
        ("--where", given.where, is_table, "a study"),
        ("--use-measured", given.use_measured, is_table and given.model, "a study and a model"),
        ("--already-cut", given.already_cut, not is_table, "recordings: a study gives its tools' ages"),
        ("--from or --to", is_trimmed, not is_stream, "files"),
        ("--ca-file", given.ca_file, MQTT_TLS in (scheme, (given.publish or "").lower().partition(":")[0]), "mqtts://"),
    ):
        if is_given and not fits:
            raise CutwiseError(f"{option} is for {what}. Leave it out.")
    if is_of_tables and not is_table:
        raise CutwiseError(
            "The model was fitted on ready-made features, and cannot read signals. Fit one on recordings."
        )

    speed = 1.0 if given.speed is None else given.speed
    if not (0 <= speed < math.inf and 0 <= (given.settle or 0) < math.inf):
        raise CutwiseError("--speed and --settle are numbers from 0 up.")
    if is_table:
        study = read_study(path, tool=tool, where=given.where, dialect=given.reading.dialect)
        cuts = StudyCuts(study, judge, given.reading, given.at, use_measured=given.use_measured)
        return StudyReplay(cuts, speed), [path, *study.named_files]
    if isinstance(judge, ModelJudge) and judge.needs_age:  # other sources may yet be told what is lacking
        with_conditions(study_of_recordings([path]), given.at, judge.conditions, may_lack=not is_replay)
    if is_replay:
        return RecordingReplay(path, speed), [path]
    if text == STANDARD_INPUT:
        return Pipe(), [Path("/dev/stdin")]
    if address is None:
        ours = [Path(file) for file in (given.out, given.journal) if file]
        folder = Folder(path, SETTLE if given.settle is None else given.settle, ours)
        return folder, folder.recordings_among([Path(given.out)] if given.out else [])
    if scheme == OPC_UA:
        from cutwise.monitor.sources.opcua import OpcUa

        return OpcUa(address, given.nodes, given.event_nodes, given.security), []
    from cutwise.monitor.sources.mqtt import Mqtt

    return Mqtt(address, given.ca_file), []
