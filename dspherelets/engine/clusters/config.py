"""Read and validate a cluster-config.yaml file."""

import difflib
import inspect
import json
import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from dask.utils import parse_bytes, parse_timedelta

from dspherelets.exceptions import ClusterError, SettingError
from dspherelets.extras import require

JOB_QUEUES = ("slurm", "pbs", "sge", "lsf")
TYPES = ("threads", "processes", "scheduler", *JOB_QUEUES)

_NO_BREAK = "\N{NO-BREAK SPACE}"
_PASTED = "it has a no-break space, as pasted text often does; type a plain one"

# Turns the text of the key that it is given into a value, or raises ValueError.
Reader = Callable[[str, Any], Any]


@dataclass(frozen=True)
class ClusterConfig:
    """One of `TYPES`, and those of its options that were given."""

    type: str
    options: dict[str, Any] = field(default_factory=dict)


def read_cluster_config(path: str | os.PathLike[str]) -> ClusterConfig:
    """Return the cluster that the file describes, or raise a SettingError that names the fault."""
    try:
        return _config(yaml.load(Path(path).expanduser().read_bytes(), _TextLoader))
    except OSError as error:
        raise SettingError(f"Cannot read the cluster file {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        mark, problem = error.problem_mark, error.problem
        if mark and _NO_BREAK in re.sub("#.*", "", (mark.buffer or "")[: mark.pointer]):
            problem = _PASTED
        line = mark.line + 1 if mark else 1
        raise SettingError(f"{path}, line {line}, is not valid YAML: {problem}.") from None
    except yaml.YAMLError:
        raise SettingError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except ValueError as error:
        raise SettingError(f"{path}: {error}") from None


def read_scheduler_file(path: str, timeout: float) -> str:
    """Return a scheduler's address, waiting for one that is still starting to write it."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(Path(path).read_bytes())["address"])
        time.sleep(0.1)
    if Path(path).exists():
        raise ClusterError(f"{path} is unreadable or is not a Dask scheduler file.")
    raise ClusterError(
        f"The scheduler file {path} did not appear within {timeout:g} s. "
        "Start the scheduler with --scheduler-file, or raise timeout."
    )


def job_queue_class(name: str) -> Any:
    """Return dask-jobqueue's cluster class for one of `JOB_QUEUES`."""
    return getattr(require("dask_jobqueue", "jobqueue"), f"{name.upper()}Cluster")


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text: YAML would read 12:00:00 as 43200, and account 0123 as 83."""

    def construct_scalar(self, node: Any) -> Any:
        if _NO_BREAK in node.value:
            raise yaml.MarkedYAMLError(problem=_PASTED, problem_mark=node.start_mark)
        return super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            # Dask's own configuration files spell the same options with hyphens.
            key.value = str(key.value).replace("-", "_")
            if key.value in seen:
                problem = f"{key.value} is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        given = super().construct_mapping(node, deep).items()
        return {key: value for key, value in given if value not in ("", "~", "null")}


def _config(document: Any) -> ClusterConfig:
    choices = ", ".join(TYPES)
    if not isinstance(document, dict) or "type" not in document:
        typos = difflib.get_close_matches("type", document if isinstance(document, dict) else ())
        hint = f' Did you mean "type" for "{typos[0]}"?' if typos else ""
        raise ValueError(f'a line "type: NAME" must choose one of {choices}.{hint}')
    kind = _text("type", document.pop("type")).lower()
    if kind not in TYPES:
        raise ValueError(
            f'unknown type "{kind}"; the nearest of {choices} is {_near(kind, TYPES)}.'
        )
    options = _section(_readers(kind))(f"type {kind}", document)
    if kind == "scheduler" and ("address" in options) == ("scheduler_file" in options):
        raise ValueError("type scheduler needs either address or scheduler_file, and not both.")
    if "jobs" in options and "adapt" in options:
        raise ValueError("jobs gives a fixed size and adapt a changing one; keep one of them.")
    if "adapt" in options:
        _check_adapt(options["adapt"])
    return ClusterConfig(kind, options)


def _check_adapt(adapt: Mapping[str, Any]) -> None:
    least, most = adapt.get("minimum_jobs", 0), adapt.get("maximum_jobs")
    if most is None:
        raise ValueError("adapt needs maximum_jobs, or it would submit jobs without end.")
    if least > most:
        raise ValueError(f"minimum_jobs is {least}, above maximum_jobs, {most}.")


def _readers(kind: str) -> dict[str, Reader]:
    """Return the keys that a type of cluster takes, each with the reader of its value."""
    local = {"workers": _count(1), "memory_limit": _size}
    certificates = _section(dict.fromkeys(_TLS_FILES, _path))
    if kind == "threads":
        return local
    if kind == "processes":
        return local | {"dashboard_port": _count(0), "local_directory": _path}
    if kind == "scheduler":
        waits = {"timeout": _duration, "worker_timeout": _duration}
        return {"address": _text, "scheduler_file": _path, "security": certificates} | waits
    adapt = {
        "minimum_jobs": _count(0),
        "maximum_jobs": _count(1),
        "wait_count": _count(1),
        "interval": _duration,
        "target_duration": _duration,
    }
    addresses = ("host", "interface", "contact_address", "dashboard_address")
    return _job_readers(kind) | {
        "jobs": _count(1),
        "adapt": _section(adapt),
        "worker_timeout": _duration,
        "shared_temp_directory": _path,
        "scheduler_options": _section(dict.fromkeys(addresses, _text) | {"port": _count(0)}),
        "security": lambda key, value: (
            certificates(key, value) if isinstance(value, dict) else _flag(key, value)
        ),
    }


def _job_readers(kind: str) -> dict[str, Reader]:
    """Return the options of dask-jobqueue's job class, so that they follow its version."""
    special: dict[str, Reader] = {
        **dict.fromkeys(("cores", "processes", "job_cpu", "ncpus", "mem"), _count(1)),
        **dict.fromkeys(("nanny", "use_stdin"), _flag),
        **dict.fromkeys(("worker_extra_args", "job_script_prologue"), _lines),
        **dict.fromkeys(("job_extra_directives", "job_directives_skip"), _lines),
        "memory": _size,
        "log_directory": _path,
    }
    job = job_queue_class(kind).job_cls
    return {
        name: special.get(name, _text)
        for base in job.__mro__
        for name, parameter in inspect.signature(base.__init__).parameters.items()
        if parameter.default is not parameter.empty and name not in _NOT_FOR_USERS
    }


_TLS_FILES = (
    "tls_ca_file",
    *(
        f"tls_{role}_{part}"
        for role in ("client", "scheduler", "worker")
        for part in ("cert", "key")
    ),
)
# Set by dask-jobqueue itself, implied by security, or old names of other options.
_NOT_FOR_USERS = {
    *("scheduler", "name", "config_name", "protocol"),
    *("extra", "job_extra", "env_extra", "header_skip"),
}


def _section(readers: Mapping[str, Reader]) -> Reader:
    def read(name: str, section: Any) -> dict[str, Any]:
        if not isinstance(section, dict):
            raise ValueError(f"{name} takes indented keys below it: {', '.join(readers)}.")
        for key in section:
            if key not in readers:
                raise ValueError(
                    f'{name} has no key "{key}"; the nearest is {_near(key, readers)}.'
                )
        return {key: readers[key](key, value) for key, value in section.items()}

    return read


def _near(word: str, valid: Collection[str]) -> str:
    return f'"{difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0)[0]}"'


def _text(key: str, value: Any) -> str:
    text = _block(key, value)
    if sign := re.search(r"[\x00-\x08\n-\x1f\x7f-\x9f]", text):
        raise ValueError(f"{key} must be one line of text, but has the character {sign[0]!r}.")
    return text


def _block(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{key} takes one value, not a list or keys; put it in quotes if it is.")
    return value.strip()


def _path(key: str, value: Any) -> str:
    return str(Path(os.path.expandvars(_text(key, value))).expanduser())


def _lines(key: str, value: Any) -> list[str]:
    if isinstance(value, list):
        value = "\n".join(_block(f"each line of {key}", line) for line in value)
    return _block(key, value).splitlines()


def _flag(key: str, value: Any) -> bool:
    flag = yaml.SafeLoader.bool_values.get(_text(key, value).lower())
    if flag is None:
        raise ValueError(f'{key} is "{value}" but must be true or false.')
    return flag


def _count(least: int) -> Reader:
    def read(key: str, value: Any) -> int:
        if not _text(key, value).isdecimal() or int(value) < least:
            raise ValueError(f'{key} is "{value}" but must be a whole number, {least} or more.')
        return int(value)

    return read


def _quantity(parse: Callable[[str], float], example: str) -> Reader:
    def read(key: str, value: Any) -> float:
        # Without a unit, SLURM means megabytes and minutes, and Dask bytes and seconds.
        if re.fullmatch(r"\d+(\.\d+)? *[A-Za-z]+", _text(key, value)):
            with suppress(KeyError, ValueError):
                if (amount := parse(value.strip())) > 0:
                    return amount
        raise ValueError(f'{key} is "{value}" but must be a positive number and a unit: {example}.')

    return read


_size = _quantity(parse_bytes, "500MB, 16GiB")
_duration = _quantity(parse_timedelta, "30s, 10m, 2h")
