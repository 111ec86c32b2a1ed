"""List the public surface, one promise a line. Run this module to add new lines to surface.txt."""

import inspect
import json
import tempfile
from pathlib import Path

import click
import numpy as np

import dspherelets
from dspherelets.cli.main import main
from dspherelets.engine.clusters import config as cluster_config
from tests.support import run

SNAPSHOT = Path(__file__).with_name("surface.txt")
JSON_COMMANDS = {
    "fit": "fit {X} {out}/fit -d 1",
    "fit --dry-run": "fit {X} {out}/fit -d 1 --dry-run",
    "info": "info {out}/fit",
    "project": "project {out}/fit {X} {out}/project",
    "study": "study {X} {out}/study -d 1 --folds 2",
    "mixture": "mixture {X} {out}/mixture -d 1 --n-components 2",
    "denoise": "denoise {X} {out}/denoise -d 1 --n-iter 1",
    "embed": "embed {X} {out}/embed -d 1",
}


def signature_lines(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        where = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"argument {place}"
        yield f"python {name} {where} {parameter.name}{default}"


def object_lines(name, value):
    yield f"python {name}"
    if inspect.isfunction(value):
        yield from signature_lines(name, value)
    elif inspect.isclass(value) and not issubclass(value, Exception):
        if value is not dspherelets.Model:
            yield from signature_lines(name, value)
        own = (base for base in value.__mro__ if base.__module__.startswith("dspherelets"))
        for member in {key for base in own for key in vars(base) if not key.startswith("_")}:
            # scikit-learn generates these, and owns their signatures.
            if not member.endswith("_request"):
                yield from object_lines(f"{name}.{member}", getattr(value, member))
    elif inspect.ismodule(value):
        for member in (key for key in dir(value) if not key.startswith("_")):
            if getattr(getattr(value, member), "__module__", "").startswith(value.__name__):
                yield from object_lines(f"{name}.{member}", getattr(value, member))


def command_lines():
    for name, command in main.commands.items():
        for place, parameter in enumerate(command.params):
            if isinstance(parameter, click.Argument):
                yield f"command {name} argument {place} {parameter.name}"
                continue
            default = parameter.to_info_dict()["default"]
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"command {name} {flag} {default!r}"


def key_lines(prefix, value):
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{prefix} {key}"
        if key != "seconds":  # Which stages there are depends on the data.
            yield from key_lines(f"{prefix} {key}", item)


def json_lines():
    with tempfile.TemporaryDirectory() as out:
        np.save(X := f"{out}/X.npy", dspherelets.datasets.circle(120, noise=0.02))
        for name, template in JSON_COMMANDS.items():
            printed = run(*(word.format(X=X, out=out) for word in template.split()), "--json")
            yield from key_lines(f"json {name}", json.loads(printed.stdout))


def config_lines():
    for kind in cluster_config.TYPES:
        # The options of a job are dask-jobqueue's, and follow its releases.
        theirs = cluster_config._job_readers(kind) if kind in cluster_config.JOB_QUEUES else ()
        yield from (f"config {kind} {k}" for k in cluster_config._readers(kind) if k not in theirs)


def surface():
    names = (line for n in dir(dspherelets) for line in object_lines(n, getattr(dspherelets, n)))
    return {*names, *command_lines(), *json_lines(), *config_lines()}


def released():
    return set(SNAPSHOT.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(released() | surface())), "utf-8")
