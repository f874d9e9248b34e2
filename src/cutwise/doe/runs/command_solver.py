"""A command as a solver: a fresh folder for each run, and a record of all that its result rests on."""

import os
import shutil
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from cutwise.doe.runs.command import DECK, Command, Job, check_words, is_file, is_program, with_suffix
from cutwise.doe.runs.ledger import Ledger, key_of
from cutwise.doe.runs.named_files import Named, named_files
from cutwise.doe.runs.process import PRINTED, Launcher
from cutwise.doe.runs.readings import readings_of
from cutwise.doe.runs.solver import Outcome, Row
from cutwise.errors import CutwiseError, listing, warn
from cutwise.io.columns import as_tuple
from cutwise.io.output import check_outputs
from cutwise.io.paths import file_digest

_FAILURE_FILE = "failure.txt"
_READING_VERSION = 2  # numbers that were read by earlier rules are read again from their runs' folders
_LONGEST_SCRIPT = 2**20


class CommandSolver:
    """`to_write` are the files that the caller will write, and that the solver therefore must not read."""

    def __init__(
        self,
        command: Command,
        job: Job,
        outputs: Sequence[str],
        needed: Sequence[str],
        folder: Path,
        to_write: Sequence[Path],
    ) -> None:
        self._command, self._job, self._needed, self._folder = command, job, needed, folder
        self._readings = readings_of(outputs, as_tuple(command.read), command.fail_on, job.columns)
        self._reading_key = key_of(outputs, needed, as_tuple(command.read), command.fail_on, _READING_VERSION)
        self._copies = [Path(path).resolve() for path in command.copy]
        for path in self._copies:
            if not path.exists() or folder.resolve().is_relative_to(path):
                raise CutwiseError(f"--copy '{path}': it does not exist, or it holds the runs. Check the path.")
        self._copies_key = key_of(*([path.name, _digest_of_tree(path)] for path in self._copies))
        self.uses, self._at_risk = job.uses, [path for path in to_write if path.exists()]
        check_outputs(others=self._at_risk, inputs=(file for path in self._copies for file in path.rglob("*")))
        self._home, self._launcher = Path.cwd(), Launcher()  # a cluster's worker has another working folder

    def close(self) -> None:
        self._launcher.close()

    def identity(self, row: Row) -> str:
        texts = self._job.texts(row, Path())
        check_words(self._job, self._words(texts)[0], texts)
        for name in self._result_files(texts):
            if any((path.parent / name).exists() and Path(name).parts[0] == path.name for path in self._copies):
                raise CutwiseError(f"--copy would put an earlier '{name}' where --read looks. Leave it out.")
        if self._at_risk:
            program = shutil.which(self._words(texts)[0])
            check_outputs(others=self._at_risk, inputs=map(Path, filter(None, [program, *self._inputs(texts).all])))
        return key_of([form.fill(texts) for form in self._job.forms], texts[DECK], self._copies_key)

    def recall(self, row: Row, key: str, ledger: Ledger) -> Outcome | None:
        record: dict[str, Any] | None = ledger.get(key)
        if not record or not self._has_same_inputs(row, record):
            return None
        folder = self._folder / record["folder"]
        if record["reading"] != self._reading_key and folder.is_dir():
            record |= self._read(row, folder)  # other outputs need no other run
            ledger.put(key, record)
        is_good = record["reading"] == self._reading_key and not record["failure"]
        return Outcome(record["values"], None, str(folder), True, record["units"]) if is_good else None

    def _has_same_inputs(self, row: Row, record: dict[str, Any]) -> bool:
        if any(_digest(name) not in (digest, None) for name, digest in record["files"].items()):
            return False
        texts, log = self._job.texts(row, Path()), self._folder / record["folder"] / PRINTED
        # Any other file must be older than the run. An early record has only the command's whole words.
        inputs, written = self._inputs(texts), record.get("written", self._words(texts))
        others = inputs.files if "written" in record else inputs.all
        seen = {os.path.normpath(self._home / name) for name in (*record["files"], *written)}
        ended = log.stat().st_mtime_ns if log.exists() else 0
        return all(max(_state(name)[1:]) <= ended for name in others - seen)

    def solve(self, row: Row, label: str) -> tuple[Outcome, object]:
        if not (runs := self._home / self._folder).is_dir():
            raise CutwiseError(f"{runs}: this folder is gone, or a cluster's worker cannot see it. Share it with each.")
        folder = Path(mkdtemp(prefix=f"run-{label}-", dir=runs))
        failure, files = self._run(row, folder)
        record = None if failure else {"folder": folder.name, **files} | self._read(row, folder)
        if record and not (failure := record["failure"]):
            return Outcome(record["values"], None, str(self._folder / folder.name), units=record["units"]), record
        (folder / _FAILURE_FILE).write_text(f"This run failed: {failure}.\n", "utf-8", "replace")
        return Outcome({}, failure, str(self._folder / folder.name)), record

    def _run(self, row: Row, folder: Path) -> tuple[str | None, dict[str, Any]]:
        """Why it failed, and what to record of the files outside its folder."""
        texts, named = self._job.texts(row, folder.resolve()), self._job.texts(row, Path())
        for path in self._copies:
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, folder / path.name)
        if self._job.deck:
            Path(texts[DECK]).write_bytes(self._job.deck.fill(texts).encode(errors="surrogateescape"))
        programs = self._programs(named)
        before = {name: _digest(name) for name in self._inputs(named).all}
        words = self._words(texts)
        failure = self._launcher.run([programs.get(word, word) for word in words], folder, self._command.timeout)
        absent = [word for word in self._found_at_home(named) if word not in programs and not Path(word).is_absolute()]
        if failure and absent:
            failure += f"; if it needs {listing(absent)}, give that with --copy"
        # A file that changed or appeared meanwhile is one that it writes to, and so is the folder that holds one.
        after, same = self._inputs(named), {name for name, was in before.items() if was == _digest(name)}
        read = (after.files & same).union(*(files for files in after.folders.values() if files <= same))
        files = {word: before[path] for word, path in programs.items()}  # by the word, so that the study may move
        files |= {name: before[name] for name in sorted(read - {*programs.values()})}
        return failure, {"files": files, "written": sorted(after.files - same)}

    def _words(self, texts: dict[str, str]) -> list[str]:
        program, *others = (word.fill(texts) for word in self._job.words)
        return [with_suffix(program, self._home), *others]

    def _found_at_home(self, texts: dict[str, str]) -> list[str]:
        """The command's words that name a file from the user's folder, and none in the run's own."""
        words, own = self._words(texts), {texts[DECK], *self._result_files(texts)}
        if shutil.which(words[0]) and words[0] == Path(words[0]).name and os.name != "nt":  # Windows looks here first
            own.add(words[0])
        return [
            word for word in words if is_file(str(self._home / word)) and word not in own and not self._is_copied(word)
        ]

    def _is_copied(self, word: str) -> bool:
        parts = Path(word).parts
        return ".." not in parts and any(
            parts[0] == path.name and (path.parent / word).exists() for path in self._copies
        )

    def _programs(self, texts: dict[str, str]) -> dict[str, str]:
        """Only programs are taken from the user's folder. Any other file of that name may be an old result."""
        paths = {word: os.path.normpath(self._home / word) for word in self._found_at_home(texts)}
        return {word: path for word, path in paths.items() if is_program(path)}

    def _inputs(self, texts: dict[str, str]) -> Named:
        """Each file outside a run's folder that it may read."""
        programs = set(self._programs(texts).values())
        scripts = [Path(name).read_bytes() for name in programs if _state(name)[0] <= _LONGEST_SCRIPT]
        sources = [form.fill(texts) for form in self._job.forms]
        sources += [script.decode(errors="surrogateescape") for script in scripts if b"\0" not in script]
        named = named_files(sources, (self._home / self._folder).resolve())
        return Named(named.files | programs, named.folders)

    def _read(self, row: Row, folder: Path) -> dict[str, Any]:
        found, reasons = self._readings.read(folder, self._job.texts(row, Path()))
        failure = self._readings.complaint(folder) or next(filter(None, map(reasons.get, self._needed)), None)
        values = {header: quantity.value for header, quantity in found.items()}
        units = {header: quantity.unit for header, quantity in found.items() if quantity.unit}
        return {"reading": self._reading_key, "values": values, "units": units, "failure": failure}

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


def _digest_of_tree(path: Path) -> object:
    if not path.is_dir():
        return _digest(str(path))
    return {str(file.relative_to(path)): _digest(str(file)) for file in sorted(path.rglob("*"))}


def _state(name: str) -> tuple[int, int, int]:
    """A file's size, and when its content and its entry last changed."""
    try:
        state = Path(name).stat()
    except OSError:
        return 0, 0, 0
    return state.st_size, state.st_mtime_ns, state.st_ctime_ns


def _digest(name: str) -> str | None:
    return _digest_at(Path(name).absolute(), *_state(name)) if is_file(name) and os.access(name, os.R_OK) else None


@lru_cache(maxsize=1024)
def _digest_at(path: Path, *_state: int) -> str:
    return file_digest(path)
