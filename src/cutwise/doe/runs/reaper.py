"""On POSIX, ends a solver with all that it started. As a script, it does so for a cutwise that was killed.

The script reads a line `+PID` when a solver starts and `-PID` when it is over. Its input ends when cutwise does.
"""

import os
import signal
import sys
import time
from contextlib import suppress

_SECONDS_TO_LEAVE = 1.0  # in which a solver can hand its licence back


def end_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGTERM)
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        while time.monotonic() < deadline:
            time.sleep(0.02)
            os.killpg(leader, 0)
        os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    running: set[int] = set()
    for number in map(int, sys.stdin):
        (running.add if number > 0 else running.discard)(abs(number))
    for leader in running:
        end_group(leader)
