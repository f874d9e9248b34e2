"""A control's log as frames of 0.1 s, so that every rate, and a log of changes alone, looks the same to the rules.

Only the time in which the program runs and the spindle turns gets frames.
"""

import numpy as np

from cutwise.io import log_columns as log
from cutwise.runtime.compiled import compiled

FRAME = 0.1  # s
# The rows of an array of frames.
TIME, POSITION, LOAD, SPEED, FEED, OVERRIDE, KIND = range(7)
# The kinds of frame. RESTART is one that follows a stop of the spindle.
FEEDING, IN_AIR, RESTART = range(3)
# Why the frames are interrupted: by a change of the context, a fresh edge, the program's end, a pause, or a gap.
CONTEXT, NEW_EDGE, END, PAUSE, GAP = range(5)


@compiled
def add_moments(
    block: np.ndarray,
    first: int,
    places: np.ndarray,
    latest: np.ndarray,
    frame: np.ndarray,
    longest: float,
    is_marked: bool,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Average the moments from `first` on into frames, until the output is full. `latest` and `frame` are updated.

    Returns the frames, the interruptions and the next moment. An interruption is a row of the number of frames before
    it, its reason, its position, its time, the value of `new_tool`, and the context from there on.
    """
    room = min(block.shape[1] - first, 2**15)
    frames, marks = np.empty((KIND + 1, 2 * room + int(longest / FRAME) + 2)), np.empty((min(4 * room, 2**12), 9))
    count = marked = 0
    filled, total, kind, was_paused, was_ended = frame
    moment = first
    while moment < block.shape[1] and count <= room and marked + 4 <= len(marks):
        time, state = block[log.TIME, moment], latest[log.STATE]
        seconds, is_lost = time - latest[log.TIME], np.isnan(latest[log.LOAD])
        is_running = not (
            state > log.IN_AIR or latest[log.SPEED] == 0 or is_lost or (is_marked and state == log.IN_AIR)
        )
        is_jump = is_running and seconds > longest and latest[log.LOAD] > 0  # a load of zero may well not change
        if is_running and seconds > 0:
            left = FRAME if is_jump else min(seconds, longest)
            kind = IN_AIR if state == log.IN_AIR and kind == FEEDING else kind
            while left > 0:
                taken = min(left, FRAME - filled)
                filled, total, left = filled + taken, total + taken * latest[log.LOAD], left - taken
                if filled > FRAME - 1e-6:
                    frames[TIME, count] = (
                        latest[log.TIME] + (FRAME if is_jump else min(seconds, longest)) - left - FRAME
                    )
                    frames[POSITION, count], frames[LOAD, count] = latest[log.POSITION], total / filled
                    frames[SPEED, count], frames[FEED, count] = latest[log.SPEED], latest[log.FEED]
                    frames[OVERRIDE, count], frames[KIND, count] = latest[log.OVERRIDE], kind
                    count, filled, total, left = count + 1, 0.0, 0.0, left if left > 1e-6 else 0.0
                    kind = IN_AIR if state == log.IN_AIR and left else FEEDING

        tool, flag, is_changed = latest[log.TOOL], latest[log.NEW_TOOL], False
        for row in range(len(places)):
            if places[row] >= 0:
                value = block[places[row], moment]
                if log.TOOL <= row <= log.NEW_TOOL and np.isnan(value):
                    continue  # the context outlasts a gap
                is_changed |= log.TOOL <= row <= log.PROGRAM and value != latest[row]
                latest[row] = value
        state, is_now_lost = latest[log.STATE], np.isnan(latest[log.LOAD])
        is_paused = (
            state == log.STOPPED
            or (latest[log.SPEED] == 0 and state != log.HELD)
            or (is_marked and state == log.IN_AIR)
        )
        is_flagged = places[log.NEW_TOOL] >= 0 and latest[log.NEW_TOOL] != 0 and flag != np.inf
        reasons = (
            is_changed,
            is_flagged and (latest[log.NEW_TOOL] != flag or (latest[log.TOOL] != tool and not np.isnan(tool))),
            state == log.ENDED and not was_ended,
            is_paused and not was_paused,
            (is_now_lost and not is_lost) or (is_jump and not is_changed),
        )
        was_paused, was_ended = is_paused, state == log.ENDED
        kind = RESTART if latest[log.SPEED] == 0 else kind
        for reason in range(len(reasons)):
            if reasons[reason]:
                marks[marked, 0], marks[marked, 1] = count, reason
                marks[marked, 2], marks[marked, 4] = latest[log.POSITION], latest[log.NEW_TOOL]
                marks[marked, 3] = time - seconds if is_jump else time
                for k in range(4):
                    marks[marked, 5 + k] = latest[log.TOOL + k]
                marked += 1
        moment += 1
    frame[0], frame[1], frame[2], frame[3], frame[4] = filled, total, kind, was_paused, was_ended
    return frames[:, :count].copy(), marks[:marked], moment
