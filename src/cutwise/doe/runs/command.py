"""The user's command, and the job that it makes of each row."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cutwise.doe.runs.placeholders import PLACEHOLDER, Form, form_of
from cutwise.doe.runs.process import COMPLAINTS, PRINTED
from cutwise.doe.runs.solver import Row
from cutwise.doe.runs.windows import UNSAFE, UNSAFE_IN_QUOTES, is_batch_file
from cutwise.errors import CutwiseError, listing
from cutwise.io import limits
from cutwise.io.columns import Texts, find_column
from cutwise.io.paths import PathLike, open_input

DECK, JOB = "deck", "job"
_TEMPLATE_SUFFIXES = (".template", ".tmpl", ".tpl")
_SCRIPT_SUFFIXES = (
    ".py", ".sh", ".bat", ".cmd", ".ps1", ".m", ".jl", ".js", ".r", ".pl", ".rb", ".tcl", ".jar", ".exe",
)  # fmt: skip
_SHELL_WORD = re.compile(r"\|\|?|&&?|;|<|\d?>.*")
_SCRIPT_OPTION = re.compile(r"-[a-z]{0,2}c|-e|/c|-command", re.IGNORECASE)


@dataclass(frozen=True)
class Command:
    """A solver's command line, as `cutwise doe run` takes it. The fields are that command's options."""

    line: str
    template: PathLike | None = None
    read: Texts = ()  # "Y=FILE:REGEX"
    copy: Sequence[PathLike] = ()  # files and folders that each run needs beside it
    timeout: float = 86_400.0  # seconds for each run
    fail_on: str | None = None  # a regular expression for a printed line that means failure

    def __post_init__(self) -> None:
        if isinstance(self.copy, str | os.PathLike):
            object.__setattr__(self, "copy", [self.copy])
        if not self.timeout > 0:
            raise CutwiseError(f"--timeout must be above 0 seconds, not {self.timeout:g}.")


@dataclass(frozen=True)
class Job:
    """`Command` made ready for a table's columns."""

    words: list[Form]
    deck: Form | None
    deck_name: str
    columns: list[str]  # the table's, and the placeholders that the template brings

    @property
    def forms(self) -> list[Form]:
        return [*self.words, *filter(None, [self.deck])]

    @property
    def uses(self) -> list[str]:
        return [header for header in self.columns if any(header in form.uses for form in self.forms)]

    def texts(self, row: Row, folder: Path) -> dict[str, str]:
        """What each placeholder stands for. A number is written alike whichever program saved the table."""
        own = {header: "" if value is None else str(value).removesuffix(".0") for header, value in row.items()}
        own |= {header: value for header, value in row.items() if isinstance(value, str)}
        return {JOB: Path(self.deck_name).stem} | own | {DECK: str(folder / self.deck_name)}


def job_of(command: Command, headers: Sequence[str]) -> Job:
    columns, deck, name = list(headers), None, ""
    if command.template is not None:
        path = Path(command.template)
        columns += [own for own in (DECK, JOB) if not find_column(headers, own, source="The plan")]
        with open_input(path) as file:
            limits.check_limit(path.stat().st_size, limits.UNPACKED_BYTES, "bytes", path, "Give the mesh by --copy.")
            text = file.read().decode(errors="surrogateescape")  # a solver gets back the very bytes
        if "\0" in text:
            raise CutwiseError(f"{path}: a template must be plain text. Save it as UTF-8.")
        deck = form_of(text, columns, str(path))
        name = path.stem if path.suffix.lower() in _TEMPLATE_SUFFIXES else path.name
    names = [*filter(None, [name]), PRINTED, COMPLAINTS, *(Path(own).resolve().name for own in command.copy)]
    if len(set(names)) < len(names):
        raise CutwiseError(f"Two of a run's files would have one name: {listing(names)}. Rename one.")
    job = Job([form_of(word, columns, "--command") for word in _split(command.line)], deck, name, columns)
    if deck is None and any(DECK in word.unknown for word in job.words):
        raise CutwiseError("--command has {deck}, which is the filled template. Give --template FILE.")
    for word in (word for word in job.words if word.unknown and not word.parts[0] and word.parts[2:] == ("",)):
        raise CutwiseError(f"--command has {word.parts[1]}, which names no column. Use one of: {listing(headers, 12)}.")
    return job


def _split(line: str) -> list[str]:
    lexer = shlex.shlex(PLACEHOLDER.sub(lambda match: match[0].replace(" ", "\0"), line), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if os.name == "nt" else "\\"
    try:
        words = [word.replace("\0", " ") for word in lexer]
    except ValueError as failure:
        raise CutwiseError(f"--command cannot be split into words ({failure}). Check its quotes.") from None
    if not words:
        raise CutwiseError('--command is empty. Write it like "solver {deck}".')
    for word in filter(_SHELL_WORD.fullmatch, words):
        raise CutwiseError(f"--command has '{word[:40]}', which needs a shell, and none is used. Put it in a script.")
    return words


def with_suffix(program: str, home: Path) -> str:
    """On Windows, `solve` may be the user's `solve.bat`."""
    suffixes = os.environ.get("PATHEXT", "").split(";") if os.name == "nt" else ()
    return next((program + suffix for suffix in suffixes if is_file(str(home / (program + suffix)))), program)


def check_words(job: Job, program: str, texts: dict[str, str]) -> None:
    """The program exists, and no value could be read as part of an inline script, or as a command to cmd."""
    if not (shutil.which(program) or (is_program(program) and os.access(program, os.X_OK))):
        fix = "Make it executable, or put its interpreter first." if is_file(program) else "Check its name and PATH."
        raise CutwiseError(f"--command: the program '{program[:80]}' cannot be run. {fix}")
    if is_batch_file(program):
        _check_for_cmd([word.fill(texts) for word in job.words], UNSAFE_IN_QUOTES)
    elif os.name == "nt" and Path(program).stem.lower() == "cmd":  # the user's own `cmd /c`, which cannot be quoted
        _check_for_cmd([texts[header] for word in job.words for header in word.uses], UNSAFE)
    for option, script in zip(job.words, job.words[1:], strict=False):
        has_spaces = any(" " in part for part in script.parts if isinstance(part, str))
        if has_spaces and _SCRIPT_OPTION.fullmatch(option.fill(texts)):
            for header in script.uses - {DECK}:
                if not re.fullmatch(r"[\w.+-]*", texts[header]):
                    raise CutwiseError(
                        f"--command: '{texts[header][:40]}' in '{header}' would become part of a script. "
                        "Pass its placeholder as a word of its own."
                    )


def _check_for_cmd(texts: Sequence[str], unsafe: re.Pattern[str]) -> None:
    for text in filter(unsafe.search, texts):
        raise CutwiseError(f"--command: cmd would not take {text[:40]!r} as plain text. Pass it in a --template.")


def is_file(word: str) -> bool:
    return os.path.isfile(word)  # noqa: PTH113  # pathlib raises if the word is too long for a name


def is_program(word: str) -> bool:
    return is_file(word) and (
        Path(word).suffix.lower() in _SCRIPT_SUFFIXES or (os.name != "nt" and os.access(word, os.X_OK))
    )
