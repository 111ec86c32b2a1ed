"""Names and paths stay text in the script of a worker job."""

import json
import shlex
import subprocess

import pytest
from distributed import Security

from dspherelets import SettingError, start_cluster
from dspherelets.engine.clusters.config import JOB_QUEUES, job_queue_class
from dspherelets.engine.clusters.job_scripts import quoting

ODD = "R&D o'clock #1; `touch x` $(touch x) *"


def script(queue, /, **options):
    job = quoting(job_queue_class(queue).job_cls)
    return job("tcp://127.0.0.1:1", "name", cores=1, memory="1GB", **options).job_script()


@pytest.fixture
def arguments(tmp_path):
    """Returns the arguments with which a job's script runs Python."""
    python = tmp_path / "my env" / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o755)

    def run(**options):
        text, names = script("pbs", python=str(python), **options), {"HOME": "/h", "TMP": "/a b"}
        done = subprocess.run(
            ["bash", "-c", text], cwd=tmp_path, env=names, capture_output=True, text=True
        )
        assert not done.stderr
        assert not (tmp_path / "x").exists()
        return done.stdout.splitlines()

    return run


def test_each_value_reaches_the_worker_as_one_argument(arguments):
    files = dict.fromkeys(("tls_ca_file", "tls_worker_cert", "tls_worker_key"), f"/{ODD}$HOME")
    words = arguments(
        local_directory=ODD, interface=ODD, death_timeout=ODD, security=Security(**files)
    )
    assert (words.count(ODD), words.count(f"/{ODD}$HOME")) == (3, 3)


@pytest.mark.parametrize(
    ("given", "meant"), [("$TMP/c d", "/a b/c d"), ("${UNSET:-/t}/c", "/t/c"), ("~/c~", "/h/c~")]
)
def test_a_nodes_variables_are_expanded_there(arguments, given, meant):
    assert meant in arguments(local_directory=given)


@pytest.mark.parametrize("queue", JOB_QUEUES)
def test_each_directive_has_one_value(queue, tmp_path):
    account = "account" if queue in ("slurm", "pbs") else "project"
    options = dict.fromkeys(("queue", "job_name", account), ODD)
    text = script(
        queue, log_directory=str(tmp_path / ODD), job_extra_directives=["-x a b"], **options
    )
    directives = [shlex.split(line) for line in text.splitlines() if "R&D" in line]
    assert [(len(words), ODD in words[2]) for words in directives] == [(3, True)] * 5
    assert " -x a b\n" in text
    assert (tmp_path / ODD).is_dir()


def test_commands_stay_commands():
    text = script("slurm", python="srun -n 1 python", worker_extra_args=["--lifetime 55m"])
    assert "\nsrun -n 1 python -m " in text
    assert " --lifetime 55m" in text


@pytest.mark.parametrize("value", ["a\ntouch x", "a\rb", 'a"b', "a\\b", "a\x1bb"])
@pytest.mark.parametrize("key", ["queue", "walltime", "log_directory"])
def test_what_a_directive_cannot_hold_is_refused(cluster_file, key, value):
    file = cluster_file(json.dumps({"type": "slurm", "cores": 1, "memory": "1GB", key: value}))
    with pytest.raises(SettingError, match=key), start_cluster(cluster=file, dry_run=True):
        pass
