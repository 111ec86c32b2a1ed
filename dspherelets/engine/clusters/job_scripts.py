"""Keep names and paths text in a job's script, into which dask-jobqueue pastes them bare."""

import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from copy import copy
from typing import Any

import dask

from dspherelets.exceptions import SettingError

WORKER_KEYS = ("tls_ca_file", "tls_worker_cert", "tls_worker_key")

# These options go into the worker's command line, and the others into directives of the queue.
_ARGUMENTS = ("local_directory", "interface", "death_timeout")
_COMMANDS = ("python", "worker_command", "shebang")
# A node's scratch folder is often known only there, by a variable.
_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{\w+(?::-[\w/.-]*)?\})", re.ASCII)
_NEEDS_QUOTES = re.compile(r"[\s'#&;|<>()`]")
_DIRECTIVE = re.compile(r'(#\S+ --?[\w-]+[ =])([^"]*)')


def check_directives(options: Mapping[str, Any]) -> None:
    """Refuse text that no way of quoting keeps whole in every queue."""
    for key, value in options.items():
        is_directive = isinstance(value, str) and key not in _ARGUMENTS + _COMMANDS
        if is_directive and (sign := re.search(r'["\\\n\r]', value)):
            raise SettingError(f"The {key} of a job cannot hold the character {sign[0]!r}.")


def quoting(job_class: type) -> type:
    """Return a job class that quotes every option that is not itself a command."""

    class Job(job_class):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            def setting(key: str) -> Any:
                default = dask.config.get(f"jobqueue.{self.config_name}.{key}", None)
                return default if options.get(key) is None else options[key]

            options |= {key: _shell_word(str(setting(key))) for key in _ARGUMENTS if setting(key)}
            python = setting("python") or sys.executable
            # What is not the path of a program is a command, such as "srun python".
            options["python"] = shlex.quote(python) if shutil.which(python) else python
            if options.get("security"):
                options["security"] = _with_quoted_files(options["security"])
            super().__init__(*arguments, **options)
            lines = self.job_header.split("\n")
            own = len(lines) - sum(1 + line.count("\n") for line in self.job_extra_directives)
            self.job_header: str = "\n".join([*map(_directive, lines[:own]), *lines[own:]])

    return Job


def _shell_word(text: str) -> str:
    r"""Return text as one word, in which the shell expands only variables and a leading ~.

    >>> print(_shell_word("$TMPDIR/R&D $(runs)"))
    "$TMPDIR"'/R&D $(runs)'
    """
    parts = _VARIABLE.split(re.sub(r"^~(?=/|$)", "${HOME}", text))
    return "".join(f'"{p}"' if k % 2 else shlex.quote(p) for k, p in enumerate(parts) if p)


def _with_quoted_files(security: Any) -> Any:
    security = copy(security)
    for name in WORKER_KEYS:
        setattr(security, name, getattr(security, name) and shlex.quote(getattr(security, name)))
    return security


def _directive(line: str) -> str:
    if line.startswith(("#SBATCH -e ", "#SBATCH -o ")):
        folder, _, file = line.rpartition("/")
        line = f"{folder.replace('%', '%%')}/{file}"  # SLURM fills in %j and the like.
    match = _DIRECTIVE.fullmatch(line)
    return f'{match[1]}"{match[2]}"' if match and _NEEDS_QUOTES.search(match[2]) else line
