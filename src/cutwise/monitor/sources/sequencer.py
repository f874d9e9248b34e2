"""Puts one machine's messages in order by their sequence numbers.

It detects messages that arrive twice, late or never, a sender that restarts, and a second sender on the same topic.
"""

import time
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from cutwise.monitor.assessor import TWO_SENDERS
from cutwise.monitor.machine import Machine
from cutwise.monitor.schema import HistoryPosition, SequenceRange
from cutwise.monitor.wording import explain

if TYPE_CHECKING:
    from cutwise.monitor.sources.mqtt import Received

_WINDOW, _MAX_WAIT = 8, 0.25  # an early message waits for the missing ones for this many messages, or seconds
_RESTART_DISTANCE = 1000  # with no `run`, a number this far back means that the sender has restarted
_MAX_RANGES, _MAX_DIGESTS = 32, 2**14
_MIN_SENDER_BLOCKS = 3  # blocks that prove a second sender; fewer may be numbering errors of one sender


class Sequencer:
    """Follows one range of numbers, the current one. It remembers other ranges to recognise their messages."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._sequences = machine, machine.state.sequences
        self._waiting: list[Received] = []
        self._digests: dict[tuple[str | None, int], int] = {}
        self._length = 0  # samples in the latest block
        self._latest = self._current  # the range of the latest block, even if that was dropped
        self._resumed: dict[SequenceRange, int] = {}  # blocks in each range since another sender interrupted it

    def add(self, message: "Received") -> None:
        if not self._waiting and self._step(message) == 1:
            self._take(message)
        else:
            self._waiting.append(message)
            self.release()

    def release(self) -> None:
        """Handle the messages that need not wait any longer."""
        while waiting := self._waiting:
            head = waiting[0]
            if self._step(head) != 1 and self._handled_at_once(head):
                continue
            numbered = next((k for k, each in enumerate(waiting) if each.seq is None), len(waiting))
            has_waited = len(waiting) > _WINDOW or time.monotonic() - head.arrived > _MAX_WAIT
            is_due = has_waited or numbered < len(waiting)  # nothing overtakes an event that has no number
            near = [each for each in waiting[:numbered] if 0 < self._step(each) <= _WINDOW]
            following = min(near, key=self._step, default=None)
            if head not in near and (self._is_confirmed(head) or (is_due and not near)):
                self._jump_to(waiting.pop(0))
            elif following is None or (self._step(following) > 1 and not is_due):
                return
            elif head not in near:  # the sequence goes on without it
                self._set_aside(waiting.pop(0))
            else:
                waiting.remove(following)
                (self._take if self._step(following) == 1 else self._jump_to)(following)

    def recall(self, seq: int) -> None:
        """After a restart, count a spooled message that was taken after the journal was last written."""
        self._sequences[-1].last = seq
        self._sequences[-1].blocks += 1

    @property
    def _current(self) -> SequenceRange | None:
        return self._sequences[-1] if self._sequences else None

    def _step(self, message: "Received") -> int:
        """How far its number is ahead of the current range: 1 for the next, and 0 if it cannot be compared."""
        current = self._current
        if current is None or message.seq is None or message.run != current.run:
            return 0
        return message.seq - current.last

    def _handled_at_once(self, head: "Received") -> bool:
        """Handle the first waiting message and return True, unless a later message could change its meaning."""
        waiting, step = self._waiting, self._step(head)
        if head.seq is None:
            waiting.pop(0).take(lambda: None)
        elif self._current is None:
            self._jump_to(waiting.pop(0))
        elif 0 < step <= _WINDOW:
            return False
        elif self._is_duplicate(head):
            self._machine.counts["duplicates"] += 1
            waiting.pop(0).is_done = True
        elif step <= 0 and (gap := self._gap_of(head)) and (not head.length or gap.skipped <= _WINDOW):
            self._set_aside(waiting.pop(0), gap.place)
        elif not head.length and step <= 0:  # events may have a sender of their own
            self._set_aside(waiting.pop(0))
        else:
            return False
        return True

    def _is_confirmed(self, head: "Received") -> bool:
        """Whether a jump in the numbers is real: the next message continues it, or it starts a new stream."""
        assert head.seq is not None
        goes_on = [(each.run, each.seq) for each in self._waiting[1:2]] == [(head.run, head.seq + 1)]
        return goes_on or (head.seq <= 1 and not self._machine.state.is_open)

    def _is_duplicate(self, message: "Received") -> bool:
        run, seq = message.run, message.seq
        assert seq is not None
        if run is None and (seq == 0 or self._continued_by(message)):
            return False
        if (run, seq) in self._digests:
            return self._digests[run, seq] == message.digest
        sequences = self._sequences if run else self._sequences[-1:]
        return any(
            each.run == run and each.first <= seq <= each.last and (run or each.last - seq < _RESTART_DISTANCE)
            for each in sequences
        )

    def _gap_of(self, message: "Received") -> SequenceRange | None:
        """The range that began when this message was counted as lost."""
        found = (each for each in reversed(self._sequences) if each.run == message.run)
        return next((each for each in found if 0 < each.first - (message.seq or 0) <= each.skipped), None)

    def _continued_by(self, message: "Received") -> SequenceRange | None:
        found = (each for each in reversed(self._sequences) if each.run == message.run)
        return next((each for each in found if each.last + 1 == message.seq), None)

    def _take(self, message: "Received") -> None:
        sequence = self._sequences[-1]
        self._count(message, sequence)
        message.take(partial(setattr, sequence, "last", message.seq), is_next=True)

    def _jump_to(self, message: "Received") -> None:
        """Make the range of this message the current one, and record the gap or the restart before it."""
        machine, step, had_sequence = self._machine, self._step(message), self._current is not None
        sequence = self._sequence_for(message)
        if step > 1 and sequence.last < sequence.first:
            sequence.skipped, sequence.place = step - 1, machine.place()
            length = message.length or self._length
            machine.lose(length * (step - 1) or None, f"{step - 1:,} of the messages did not arrive")
        elif had_sequence:
            if machine.state.is_open or sequence.first > 1:
                machine.feed.settle()
                machine.lose(None, "the sender restarted")
            if not sequence.blocks:
                machine.begin_run()
        self._remember(sequence, len(self._sequences))
        machine.save()
        self._take(message)

    def _set_aside(self, message: "Received", late: HistoryPosition | None = None) -> None:
        """Handle a message outside the current range: drop a block of samples, but apply an event."""
        sequence = self._sequence_for(message)
        self._remember(sequence, -1)
        self._count(message, sequence, is_late=late is not None)
        mark_taken = partial(setattr, sequence, "last", message.seq)
        if message.length:
            self._machine.counts["dropped"] += 1
            mark_taken()
            message.is_done = True
        else:
            message.take(mark_taken, late)
            self._machine.save()

    def _sequence_for(self, message: "Received") -> SequenceRange:
        assert message.seq is not None
        return self._continued_by(message) or SequenceRange(message.run, message.seq, message.seq - 1)

    def _remember(self, sequence: SequenceRange, place: int) -> None:
        if sequence in self._sequences:
            self._sequences.remove(sequence)
        self._sequences.insert(place, sequence)
        if len(self._sequences) > _MAX_RANGES:
            oldest = self._sequences.pop(0)
            self._resumed.pop(oldest, None)
            later = [each for each in self._sequences if oldest.run and each.run == oldest.run]
            if successor := min(
                (each for each in later if each.first > oldest.last), key=attrgetter("first"), default=None
            ):
                successor.first, successor.skipped = oldest.first, 0  # so that its numbers still count as duplicates

    def _count(self, message: "Received", sequence: SequenceRange, *, is_late: bool = False) -> None:
        """Remember the message. Raise an alarm if a sender continues after another one has sent samples."""
        assert message.seq is not None
        self._digests[message.run, message.seq] = message.digest
        if len(self._digests) > _MAX_DIGESTS:
            self._digests = dict(list(self._digests.items())[_MAX_DIGESTS // 2 :])
        if not message.length or is_late:
            return
        if sequence.blocks and self._latest not in (None, sequence) and self._latest.blocks >= _MIN_SENDER_BLOCKS:
            self._resumed.setdefault(sequence, 0)
        sequence.blocks, self._latest, self._length = sequence.blocks + 1, sequence, message.length
        if sequence in self._resumed:
            self._resumed[sequence] += 1
            if self._resumed[sequence] >= _MIN_SENDER_BLOCKS:
                del self._resumed[sequence]
                if not self._machine.has_two_senders:
                    self._machine.alarms.sound(self._machine.tool, TWO_SENDERS, explain(TWO_SENDERS))
