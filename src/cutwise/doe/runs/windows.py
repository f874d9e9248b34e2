"""Starting a solver on Windows: batch files, and a job object that ends all that the solver started."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_CREATE_SUSPENDED = 0x4
# Quotes make & | < > and ^ plain text to cmd, but not a quotation mark, a line break or a percent sign.
UNSAFE_IN_QUOTES = re.compile(r'["\r\n%]')
UNSAFE = re.compile(r'["\r\n%!^&|<>]')


def is_batch_file(program: str) -> bool:
    return sys.platform == "win32" and Path(shutil.which(program) or program).suffix.lower() in (".bat", ".cmd")


def _quoted_for_cmd(word: str) -> str:
    """A last backslash is doubled, or a program that is handed the word would take it to escape the quote."""
    return word if re.fullmatch(r"[\w.+:/\\-]+", word) else '"' + re.sub(r"(\\+)$", r"\1\1", word) + '"'


class JobObjects:
    """Windows itself ends a job's processes when cutwise goes, however it goes."""

    def __init__(self) -> None:
        self._jobs: dict[int, Any] = {}

    def start(self, words: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        import psutil
        import win32api
        import win32con
        import win32job

        job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, kind, limits)

        command: Sequence[str] = [os.path.normpath(shutil.which(words[0]) or words[0]), *words[1:]]
        if is_batch_file(words[0]):
            command = f'"{os.environ["COMSPEC"]}" /d /v:off /s /c "{" ".join(map(_quoted_for_cmd, command))}"'
        # It waits until it is in the job, or its first child might escape.
        process = subprocess.Popen(command, creationflags=_CREATE_SUSPENDED, **options)
        self._jobs[process.pid] = job
        rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        win32job.AssignProcessToJobObject(job, win32api.OpenProcess(rights, False, process.pid))
        psutil.Process(process.pid).resume()
        return process

    def end(self, pid: int) -> None:
        import win32job

        if job := self._jobs.pop(pid, None):
            win32job.TerminateJobObject(job, 1)

    def close(self) -> None:
        for pid in list(self._jobs):
            self.end(pid)
