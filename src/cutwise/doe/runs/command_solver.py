"""A command as a solver: a fresh folder for each run, and a record of all that its result rests on."""

import shutil
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from cutwise.doe.runs.command import DECK, Command, Job, check_words, is_file, is_program
from cutwise.doe.runs.ledger import Ledger, key_of
from cutwise.doe.runs.process import Launcher
from cutwise.doe.runs.readings import readings_of
from cutwise.doe.runs.solver import Outcome, Row
from cutwise.errors import CutwiseError, listing, warn
from cutwise.io.columns import as_tuple
from cutwise.io.paths import file_digest

_FAILURE_FILE = "failure.txt"


class CommandSolver:
    def __init__(self, command: Command, job: Job, outputs: Sequence[str], needed: Sequence[str], folder: Path) -> None:
        self._command, self._job, self._needed, self._folder = command, job, needed, folder
        self._readings = readings_of(outputs, as_tuple(command.read), command.fail_on, job.columns)
        self._reading_key = key_of(outputs, needed, as_tuple(command.read), command.fail_on)
        self._copies = [Path(path).resolve() for path in command.copy]
        for path in self._copies:
            if not path.exists() or folder.resolve().is_relative_to(path):
                raise CutwiseError(f"--copy '{path}': it does not exist, or it holds the runs. Check the path.")
        self._copies_key = key_of(*([path.name, _digest_of_tree(path)] for path in self._copies))
        self.uses = job.uses
        self._home, self._launcher = Path.cwd(), Launcher()  # a cluster's worker has another working folder

    def close(self) -> None:
        self._launcher.close()

    def identity(self, row: Row) -> str:
        texts = self._job.texts(row, Path())
        check_words(self._job, texts)
        for name in self._result_files(texts):
            if any((path.parent / name).exists() and Path(name).parts[0] == path.name for path in self._copies):
                raise CutwiseError(f"--copy would put an earlier '{name}' where --read looks. Leave it out.")
        return key_of([form.fill(texts) for form in self._job.forms], texts[DECK], self._copies_key)

    def recall(self, row: Row, key: str, ledger: Ledger) -> Outcome | None:
        record: dict[str, Any] | None = ledger.get(key)
        if not record or any(_digest(name) not in (digest, None) for name, digest in record["files"].items()):
            return None
        folder = self._folder / record["folder"]
        if record["reading"] != self._reading_key and folder.is_dir():
            record |= self._read(row, folder)  # other outputs need no other run
            ledger.put(key, record)
        is_good = record["reading"] == self._reading_key and not record["failure"]
        return Outcome(record["values"], None, str(folder), is_reused=True) if is_good else None

    def solve(self, row: Row, label: str) -> tuple[Outcome, object]:
        if not (runs := self._home / self._folder).is_dir():
            raise CutwiseError(f"{runs}: this folder is gone, or a cluster's worker cannot see it. Share it with each.")
        folder = Path(mkdtemp(prefix=f"run-{label}-", dir=runs))
        failure, files = self._run(row, folder)
        kept: dict[str, Any] = {"folder": folder.name, "files": files}
        record = None if failure else kept | self._read(row, folder)
        if record and not (failure := record["failure"]):
            return Outcome(record["values"], None, str(self._folder / folder.name)), record
        (folder / _FAILURE_FILE).write_text(f"This run failed: {failure}.\n", "utf-8", "replace")
        return Outcome({}, failure, str(self._folder / folder.name)), record

    def _run(self, row: Row, folder: Path) -> tuple[str | None, dict[str, str | None]]:
        """Why it failed, and the digest of each file outside its folder that it was given."""
        texts = self._job.texts(row, folder.resolve())
        for path in self._copies:
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, folder / path.name)
        if self._job.deck:
            Path(texts[DECK]).write_bytes(self._job.deck.fill(texts).encode(errors="surrogateescape"))
        words = [word.fill(texts) for word in self._job.words]
        own, paths = {texts[DECK], *self._result_files(texts)}, {word: str(self._home / word) for word in words}
        outside = [word for word in words if is_file(paths[word]) and word not in own and not _is_beside(folder, word)]
        if shutil.which(words[0]) and words[0] == Path(words[0]).name:
            outside = [word for word in outside if word != words[0]]
        # Only programs are taken from here. Any other file of that name may be an old result.
        programs = {word for word in outside if is_program(paths[word])}
        before = {word: _digest(paths[word]) for word in outside if word in programs or Path(word).is_absolute()}
        words = [paths[word] if word in programs else word for word in words]
        failure = self._launcher.run(words, folder, self._command.timeout)
        if failure and (absent := [word for word in outside if word not in before]):
            failure += f"; if it needs {listing(absent)}, give that with --copy"
        # A file that changed meanwhile is one that it writes to.
        return failure, {word: was for word, was in before.items() if word in programs or was == _digest(paths[word])}

    def _read(self, row: Row, folder: Path) -> dict[str, Any]:
        values, reasons = self._readings.read(folder, self._job.texts(row, Path()))
        failure = self._readings.complaint(folder) or next(filter(None, map(reasons.get, self._needed)), None)
        return {"reading": self._reading_key, "values": values, "failure": failure}

    def _result_files(self, texts: dict[str, str]) -> list[str]:
        return [extract.file.fill(texts) for extract in self._readings.extracts.values()]


def check_placeholders(job: Job, varying: Sequence[str]) -> None:
    """A misspelt placeholder would make every run the same in that factor."""
    unused = [header for header in varying if header not in job.uses]
    unknown = listing(sorted(f"{{{name}}}" for form in job.forms for name in form.unknown))
    if unused and unknown:
        raise CutwiseError(
            f"The command or template has {unknown}, which names no column, and never uses {listing(unused)}. "
            "Correct the name, or list the columns to use with --inputs."
        )
    if unused:
        warn(f"{listing(unused)} never reaches the solver: the command and template have no placeholder for it.")
    elif unknown:
        warn(f"{unknown} names no column, and is left as it is.")


def _is_beside(folder: Path, word: str) -> bool:
    return not Path(word).is_absolute() and ".." not in Path(word).parts and (folder / word).exists()


def _digest_of_tree(path: Path) -> object:
    if not path.is_dir():
        return _digest(str(path))
    return {str(file.relative_to(path)): _digest(str(file)) for file in sorted(path.rglob("*"))}


def _digest(name: str) -> str | None:
    if not is_file(name):
        return None
    state = Path(name).stat()
    return _digest_at(Path(name).absolute(), state.st_size, state.st_mtime_ns, state.st_ctime_ns)


@lru_cache(maxsize=1024)
def _digest_at(path: Path, *_state: int) -> str:
    return file_digest(path)
