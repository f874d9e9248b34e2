"""Starting a solver with no shell, under a time limit, so that nothing of it outlives cutwise."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from cutwise.doe.runs import reaper
from cutwise.doe.runs.windows import JobObjects
from cutwise.runtime.tasks import abandonment

PRINTED, COMPLAINTS = "stdout.log", "stderr.log"
_SECONDS_BETWEEN_LOOKS = 0.5


class _ProcessGroups:
    """A second process ends the groups that are left when cutwise goes, however it goes."""

    def __init__(self) -> None:
        command = [sys.executable, "-I", "-S", reaper.__file__]
        self._reaper = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)

    def start(self, words: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(words, start_new_session=True, **options)
        self._tell(process.pid)
        return process

    def end(self, pid: int) -> None:
        reaper.end_group(pid)
        self._tell(-pid)

    def close(self) -> None:
        self._reaper.communicate()

    def _tell(self, number: int) -> None:
        assert self._reaper.stdin
        with suppress(OSError, ValueError):  # after Ctrl-C it has gone
            self._reaper.stdin.write(b"%d\n" % number)


class Launcher:
    def __init__(self) -> None:
        self._processes = JobObjects() if os.name == "nt" else _ProcessGroups()

    def __reduce__(self) -> tuple[Callable[[], "Launcher"], tuple[()]]:
        """Sent to a cluster's worker, it becomes that worker's own."""
        return _lasting_launcher, ()

    def close(self) -> None:
        """Ends any solver that is still running."""
        self._processes.close()

    def run(self, words: Sequence[str], folder: Path, timeout: float) -> str | None:
        """Why the run failed, or None if it ended well."""
        with (folder / PRINTED).open("wb") as printed, (folder / COMPLAINTS).open("wb") as complaints:
            try:
                process = self._processes.start(
                    words, cwd=folder, stdin=subprocess.DEVNULL, stdout=printed, stderr=complaints
                )
            except (OSError, ValueError) as failure:
                return f"it could not be started ({failure})"
        is_late, is_over = threading.Event(), threading.Event()
        deadline, is_abandoned = time.monotonic() + timeout, abandonment.get()

        def watch() -> None:
            while not is_over.wait(min(deadline - time.monotonic(), _SECONDS_BETWEEN_LOOKS)):
                if time.monotonic() >= deadline:
                    is_late.set()
                if is_late.is_set() or (is_abandoned and is_abandoned()):
                    self._processes.end(process.pid)
                    return

        try:
            threading.Thread(target=watch, daemon=True).start()
            code = process.wait()
        finally:
            is_over.set()
            self._processes.end(process.pid)
            process.wait()
        if is_late.is_set():
            return f"it was stopped at the time limit of {timeout:g} s"
        return None if code == 0 else f"it exited with code {code}" if code > 0 else f"it was ended by signal {-code}"


@cache
def _lasting_launcher() -> Launcher:
    return Launcher()
