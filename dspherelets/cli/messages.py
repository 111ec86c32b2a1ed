"""What the library says, as the command line shows it: harmless, with flags, on stderr."""

import ast
import logging
import re
import shlex
import sys
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import Any

import click

_SECONDS_BETWEEN_LINES = 10.0
# Control codes, line separators, marks that reorder a line, and bytes that were never decoded.
_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_KEYWORDS = re.compile(r"`([a-z_]+)(?:=([^`]+))?`|^([a-z_]+)(?= )")


def harmless(text: str) -> str:
    r"""Return text as one line in which nothing commands a terminal.

    >>> print(harmless("Tiefe\x1b[2J\nin µm"))
    Tiefe\x1b[2J\nin µm
    """
    return _CODES.sub(lambda code: ascii(code[0])[1:-1], text)


def worded(message: str, flags: Set[str] | None = None) -> str:
    """Return a message harmless, and with its keywords as flags: by default, any command's.

    >>> worded('max_depth is 9. Pass `missing="drop"` to `fit`.', {"--max-depth", "--missing"})
    '--max-depth is 9. Pass --missing drop to `fit`.'
    """
    known = _flags() if flags is None else flags
    return harmless(_KEYWORDS.sub(lambda keyword: _as_flag(keyword, known), message))


def _flags() -> set[str]:
    context = click.get_current_context(silent=True)
    commands = getattr(context and context.find_root().command, "commands", {}).values()
    options = (option for command in commands for option in command.params)
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def _as_flag(keyword: re.Match[str], flags: Set[str]) -> str:
    name, value = (keyword[1] or keyword[3]).replace("_", "-"), keyword[2]
    flag = f"--no-{name}" if value == "False" else f"--{name}"
    if flag not in flags:
        return keyword[0]
    return flag if value in (None, "True", "False") else f"{flag} {_as_argument(value)}"


def _as_argument(code: str) -> str:
    try:
        value = ast.literal_eval(code)
    except (SyntaxError, TypeError, ValueError):
        return code
    if isinstance(value, list | tuple):
        return shlex.quote(",".join(map(str, value)))
    return shlex.quote(value if isinstance(value, str) else code)


class _Wording(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._flags = _flags()  # Other threads log too, and Click knows the commands only in this.

    def format(self, record: logging.LogRecord) -> str:
        note = "Note: " if record.levelno >= logging.WARNING else ""
        return note + worded(record.getMessage(), self._flags)


class _Lines(logging.Handler):
    """Prints the start and the end of a pass, and a line now and then, each with the time."""

    def __init__(self) -> None:
        super().__init__()
        self._stage, self._started, self._printed = "", 0.0, 0.0

    def emit(self, record: Any) -> None:
        text, now = self.format(record), time.monotonic()
        if hasattr(record, "stage"):
            if record.stage != self._stage:
                self._stage, self._started = record.stage, now
            elif record.done == record.total or now - self._printed > _SECONDS_BETWEEN_LINES:
                text += f" ({now - self._started:.1f} s)"
            else:
                return
            self._printed = now
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=sys.stderr, flush=True)


class _Bars(logging.Handler):
    """Draws a bar for each pass."""

    def __init__(self) -> None:
        from rich.console import Console

        super().__init__()
        self._console, self._stage = Console(stderr=True, highlight=False, markup=False), ""
        self._bar: Any = None

    def emit(self, record: Any) -> None:
        if not hasattr(record, "stage"):
            self._console.print(self.format(record), emoji=False, soft_wrap=True)
            return
        if self._bar is None or record.stage != self._stage:
            self._start(record.stage, record.total)
        self._bar.update(self._bar.task_ids[0], completed=record.done)
        if record.done == record.total:
            self.flush()

    def _start(self, stage: str, total: int) -> None:
        from rich import progress

        self.flush()
        self._stage, self._bar = (
            stage,
            progress.Progress(
                progress.TextColumn("{task.description:<10}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                console=self._console,
                redirect_stdout=False,
            ),
        )
        self._bar.add_task(stage, total=total)
        self._bar.start()

    def flush(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


@contextmanager
def show_messages() -> Iterator[None]:
    """Show the library's log while inside: bars on a terminal, and plain lines in a file."""
    logger, handler = logging.getLogger("dspherelets"), _Bars() if sys.stderr.isatty() else _Lines()
    level = logger.level
    handler.setFormatter(_Wording())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        handler.flush()
        logger.removeHandler(handler)
        logger.setLevel(level)
