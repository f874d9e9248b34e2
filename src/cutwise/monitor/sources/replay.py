"""A study or a recording, played as if it were being cut."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.paths import file_digest
from cutwise.monitor.inbox import Stopped
from cutwise.monitor.journal import reading
from cutwise.monitor.machine import Origin
from cutwise.monitor.sources.source import Source, chunks
from cutwise.monitor.sources.study_cuts import StudyCuts
from cutwise.wear.study import Study, study_of_recordings, tool_key

_PACED, _FLAT_OUT = 0.05, 10.0  # s of signal at a time
_AHEAD = 2**22  # bytes: an operator's event does not wait behind more


class Replay(Source):
    is_live, silence = False, np.inf

    def __init__(self, speed: float) -> None:
        self._speed, self._due = speed, 0.0

    def _play(self, study: Study, cut: int, skipped: int = 0) -> None:
        machine, seen = self.shop.machine(), 0
        with self.shop.setup.intake.open(study, cut) as stream:
            signals = stream.signals
            for block in chunks(stream, _PACED * max(self._speed, 1) if self._speed else _FLAT_OUT):
                if (seen := seen + block.shape[1]) > skipped:
                    self._wait(block.shape[1] / stream.known_rate())
                self.shop.inbox.put(partial(machine.take, signals, block, is_live=False), block.nbytes, most=_AHEAD)

    def _wait(self, seconds: float) -> None:
        if self._speed:
            self._due = max(self._due, time.monotonic() - 1) + seconds / self._speed if self._due else time.monotonic()
            if self.shop.inbox.is_closed.wait(self._due - time.monotonic()):
                raise Stopped


class RecordingReplay(Replay):
    """It is split at the air, as a live stream is."""

    def __init__(self, path: Path, speed: float) -> None:
        super().__init__(speed)
        self._path = path

    def read(self) -> None:
        digest = file_digest(self._path)
        with reading(self.shop.setup.journal.path) as journal:
            earlier = journal.first("SELECT size FROM inputs WHERE name = ?", digest)
        machine = self.shop.machine()
        # It is read from its start again, so that the cuts still to come are found just as before.
        machine.recording, machine.feed.done = digest, (earlier and earlier["size"]) or 0
        self._play(study_of_recordings([self._path]), 0, machine.feed.done)
        self.post(machine.end_stream)


class StudyReplay(Replay):
    """Each row is one cut."""

    def __init__(self, cuts: StudyCuts, speed: float) -> None:
        super().__init__(speed)
        self._cuts, self.is_simulated = cuts, cuts.study.is_simulated

    def read(self) -> None:
        cuts, machine = self._cuts, self.shop.machine()
        for cut, origin in list(self._remaining()):
            row = cuts.row(cut)
            self.post(partial(machine.begin_row, cuts.study.tools[cut], cuts.already_cut(cut), row.settings))
            if cuts.has_recordings:
                self.post(machine.feed.begin_file)
                self._play(cuts.study, cut)
                self.post(partial(machine.end_file, origin, row))
            else:
                self._wait(cuts.seconds(cut))
                self.shop.inbox.put(partial(machine.add_row, cuts.finished(cut), origin, row), 2**16, most=_AHEAD)

    def _remaining(self) -> Iterator[tuple[int, Origin]]:
        """The cuts that the journal lacks, in cutting order. One is known by its tool and its number or time."""
        cuts, study, seen = self._cuts, self._cuts.study, Counter[str]()
        with reading(self.shop.setup.journal.path) as journal:
            for cut in cuts.order:
                moment = json.dumps([tool_key(study.tools[cut]), cuts.moment(cut)])
                seen[moment] += 1
                origin = Origin(f"{moment} {seen[moment]}", hashlib.sha256(cuts.content(cut)).hexdigest())
                earlier = journal.first("SELECT digest FROM inputs WHERE name = ?", origin.name)
                if earlier is None:
                    yield cut, origin
                elif earlier["digest"] != origin.digest:
                    raise CutwiseError(
                        f"{study.source}, data row {study.rows[cut]}: {journal.path} has another cut in this one's "
                        "place. Give this study its own --journal."
                    )
