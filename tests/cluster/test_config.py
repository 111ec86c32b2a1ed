"""Cluster files, as shipped and as people type them."""

import re
import subprocess
import sys
from pathlib import Path

import dask
import pytest

from dspherelets.engine.clusters.config import JOB_QUEUES, TYPES, read_cluster_config
from dspherelets.engine.clusters.starting import start_cluster
from dspherelets.exceptions import SettingError

SHIPPED = Path(__file__).parents[2] / "cluster-config.yaml"
SLURM = "type: slurm\ncores: 4\nmemory: 8GB\n"


def test_shipped_file_runs_on_threads_without_importing_distributed():
    script = f"""
import sys, dask
from dspherelets.engine.clusters.starting import start_cluster
with start_cluster(cluster={str(SHIPPED)!r}) as client:
    print(client, dask.config.get("scheduler"), "distributed" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["None", "threads", "False"]


def test_every_commented_block_of_the_shipped_file_is_valid(cluster_file):
    found = []
    for block in SHIPPED.read_text().split("\n\n")[1:]:
        file = cluster_file(re.sub(r"(?m)^# ", "", block))
        found.append(read_cluster_config(file).type)
        if found[-1] in JOB_QUEUES:
            with start_cluster(cluster=file, dry_run=True):
                assert dask.config.get("dspherelets.workers") >= 4
    assert tuple(found) == TYPES


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("walltime: 12:00:00", "walltime", "12:00:00"),
        ("account: 0123", "account", "0123"),
        ("queue: no", "queue", "no"),
        ("local-directory: $TMPDIR", "local_directory", "$TMPDIR"),
        ("job_script_prologue: module load python", "job_script_prologue", ["module load python"]),
        ("job_script_prologue: |\n  a\n  b", "job_script_prologue", ["a", "b"]),
        ("job_extra_directives: [--qos=long]", "job_extra_directives", ["--qos=long"]),
        ("security: False", "security", False),
        ("worker_timeout: 1.5 h", "worker_timeout", 5400),
        ("queue: null", "queue", None),
    ],
)
def test_values_mean_what_they_look_like(cluster_file, line, key, value):
    assert read_cluster_config(cluster_file(SLURM + line)).options.get(key) == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    file = tmp_path / "windows.yaml"
    file.write_text("# für Läufe\n" + SLURM, encoding=encoding, newline="\r\n")
    assert read_cluster_config(file).options == {"cores": 4, "memory": 8 * 10**9}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLURM + "waltime: 01:00:00", 'no key "waltime"; the nearest is "walltime"'),
        (SLURM + "adapt: {maximum_job: 2}", 'no key "maximum_job"; the nearest is "maximum_jobs"'),
        ("type: threads\nworker: 2", 'no key "worker"; the nearest is "workers"'),
        ("type: sge\nqeue: a", 'no key "qeue"; the nearest is "queue"'),
        ("type: slrum", 'unknown type "slrum".* is "slurm"'),
        ("tpye: slurm", 'Did you mean "type" for "tpye"'),
        ("", 'a line "type: NAME"'),
        ("type: threads\n" + SLURM, "line 2.*type is set twice"),
        ("type: threads\n\tworkers: 2", "line 2, is not valid YAML"),
        ("type:\N{NO-BREAK SPACE}threads", "line 1.*no-break space"),
        (SLURM + "queue:\N{NO-BREAK SPACE}a\njobs: 2", "no-break space"),
        ("type: threads\nworkers: 0", 'workers is "0".*1 or more'),
        ("type: threads\nworkers: [2]", "workers takes one value"),
        ("type: threads\nmemory_limit: 4000", "a unit"),
        ("type: threads\nmemory_limit: 1,5GB", "a unit"),
        ("type: threads\nmemory_limit: 4 gigs", "a unit"),
        ("type: scheduler", "either address or scheduler_file"),
        (SLURM + "security: maybe", "true or false"),
        (SLURM + "adapt: true", "adapt takes indented keys"),
        (SLURM + "adapt: {minimum_jobs: 1}", "needs maximum_jobs"),
        (SLURM + "adapt: {minimum_jobs: 3, maximum_jobs: 2}", "above maximum_jobs"),
        (SLURM + "jobs: 2\nadapt: {maximum_jobs: 2}", "keep one"),
        (SLURM + "processes: 8", "only 4 cores"),
        ("type: pbs\ncores: 4", "the memory of one pbs job"),
        ("type: !!python/object/apply:builtins.print [hello]", "type takes one value"),
    ],
)
def test_a_fault_is_named_in_one_line(cluster_file, text, message):
    with (
        pytest.raises(SettingError, match=message) as caught,
        start_cluster(cluster=cluster_file(text), dry_run=True),
    ):
        pass
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingError, match=r"absent\.yaml: No such file"):
        read_cluster_config(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2, "cluster": SHIPPED}, "`workers` and `cluster`"),
        ({"processes": True, "scheduler": "127.0.0.1:1"}, "`processes` and `scheduler`"),
        ({"cluster": SHIPPED, "scheduler": "127.0.0.1:1"}, "`cluster` and `scheduler`"),
        ({"scheduler": ""}, "needs an address"),
        ({"workers": 0}, "1 or more"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(SettingError, match=message), start_cluster(**options):
        pass


@pytest.mark.parametrize(
    ("text", "limit", "workers", "threads", "memory"),
    [
        ("type: processes\nworkers: 3\nmemory_limit: 1GB", None, 3, 1, 10**9),
        ("type: processes\nworkers: 3\nmemory_limit: 1GB", 2 * 10**9, 3, 1, 2 * 10**9),
        (SLURM + "processes: 2\njobs: 5\nlog_directory: logs", None, 10, 2, 4 * 10**9),
        (SLURM + "processes: 4\nadapt: {maximum_jobs: 3}", 10**9, 12, 1, 10**9),
        (SLURM + "processes: 1", 10**12, 1, 4, 8 * 10**9),
    ],
)
def test_a_dry_run_describes_the_workers_and_starts_nothing(
    cluster_file, tmp_path, monkeypatch, text, limit, workers, threads, memory
):
    monkeypatch.chdir(tmp_path)
    file = cluster_file(text)
    with start_cluster(cluster=file, memory_limit=limit, dry_run=True) as client:
        expected = {"workers": workers, "threads": threads, "memory": memory}
        assert expected.items() <= dask.config.get("dspherelets").items()
    assert client is None
    assert dask.config.get("dspherelets.workers", None) is None
    assert list(tmp_path.iterdir()) == [file]
