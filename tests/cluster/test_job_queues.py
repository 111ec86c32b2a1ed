"""Job queues, with stand-ins for their commands that run each generated script on loopback."""

import os
import re
import signal
import stat
from pathlib import Path

import dask
import pytest
from distributed import Security

from dspherelets.engine.clusters.clients import Client
from dspherelets.engine.clusters.starting import start_cluster
from dspherelets.exceptions import ClusterError
from tests.cluster.processes import PATIENCE, family, listening, wait_for

pytestmark = pytest.mark.cluster

# The job's id is the id of its process group.
SUBMIT = """#!/bin/bash
script=$(mktemp "$QUEUE/XXXXXX.job")
cat "$@" > "$script"
setsid bash "$script" > "$script.log" 2>&1 < /dev/null &
echo $! > "$script.id"
echo $!
"""
CANCEL = '#!/bin/bash\nkill -KILL -- "-$1"\n'
JOB = "cores: 1\nmemory: 2GB\nqueue: long\ninterface: lo\nnanny: false\n"


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """A folder with the stand-in commands, in which submitted scripts gather."""
    folder = tmp_path / "queue"
    folder.mkdir()
    for name in ("qsub", "bsub", "qdel", "bkill"):
        (folder / name).write_text(SUBMIT if name.endswith("sub") else CANCEL)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("QUEUE", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


@pytest.mark.parametrize(
    ("text", "directives"),
    [
        ("type: pbs\nwalltime: 12:00:00", ["#PBS -l walltime=12:00:00", "#PBS -q long"]),
        ("type: sge\nwalltime: 12:00:00", ["#$ -l h_rt=12:00:00", "#$ -q long"]),
        ("type: lsf\nwalltime: 12:00\nuse_stdin: true", ["#BSUB -W 12:00", "#BSUB -q long"]),
    ],
)
def test_a_job_script_starts_a_worker_that_speaks_tls(queue, cluster_file, text, directives):
    before = listening(family())
    with start_cluster(cluster=cluster_file(JOB + text)) as client:
        pid = dask.delayed(os.getpid)().compute()
        assert pid != os.getpid()
        assert {host for host, _ in listening(family() + family(pid)) - before} == {"127.0.0.1"}
        assert all(
            name.startswith("tls://") for name in [client.scheduler.address, *client.nthreads()]
        )
        script = next(queue.glob("*.job")).read_text()
        key = Path(re.search(r"--tls-key (\S+)", script)[1])
        assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert not key.exists()
    assert set(directives) <= set(script.splitlines())


def test_a_sites_own_certificates_are_used(queue, cluster_file, tmp_path):
    pair, cert, key = Security.temporary(), tmp_path / "site.pem", tmp_path / "site.key"
    cert.write_text(pair.tls_ca_file)
    key.write_text(pair.tls_worker_key)
    roles = ("client", "scheduler", "worker")
    lines = "".join(f"  tls_{role}_cert: {cert}\n  tls_{role}_key: {key}\n" for role in roles)
    security = f"security:\n  tls_ca_file: {cert}\n{lines}"
    with start_cluster(cluster=cluster_file(JOB + "type: pbs\n" + security)) as client:
        assert f"--tls-key {key}" in client.cluster.job_script()
        visitor = cluster_file(f"type: scheduler\naddress: {client.scheduler.address}\n{security}")
        with start_cluster(cluster=visitor):
            assert dask.delayed(os.getpid)().compute() != os.getpid()


def test_a_client_without_the_certificate_is_turned_away(queue, cluster_file):
    file = cluster_file(JOB + "type: pbs\nadapt: {maximum_jobs: 1}")
    with start_cluster(cluster=file) as client, pytest.raises(OSError, match=r"TLS|connect"):
        Client(
            client.scheduler.address,
            security=Security.temporary(),
            timeout=0.5,
            set_as_default=False,
        )


def test_an_adaptive_cluster_submits_on_demand_and_tls_can_be_turned_off(queue, cluster_file):
    text = "type: pbs\nsecurity: false\nadapt: {maximum_jobs: 1, interval: 100ms}"
    with start_cluster(cluster=cluster_file(JOB + text)) as client:
        assert client.scheduler.address.startswith("tcp://")
        assert not list(queue.glob("*.job"))
        assert dask.delayed(os.getpid)().compute() != os.getpid()
    assert len(list(queue.glob("*.job"))) == 1


def test_a_lost_job_with_several_processes_is_replaced(queue, cluster_file):
    file = cluster_file("type: pbs\ncores: 2\nmemory: 2GB\ninterface: lo")
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "200ms"}),
        start_cluster(cluster=file) as client,
    ):
        client.wait_for_workers(2, timeout=PATIENCE)
        first = dask.delayed(os.getpgrp)().compute()
        assert first == int(next(queue.glob("*.id")).read_text())
        os.killpg(first, signal.SIGKILL)
        wait_for(lambda: len(list(queue.glob("*.id"))) == 2)
        assert dask.delayed(os.getpgrp)().compute() != first


def test_a_refused_submission_is_one_line_with_the_queues_answer(queue, cluster_file, caplog):
    (queue / "qsub").write_text("#!/bin/bash\necho 'qsub: Unknown queue' >&2\nexit 1\n")
    with (
        pytest.raises(ClusterError, match=r"could start; the queue answered: qsub: Unknown queue$"),
        start_cluster(cluster=cluster_file(JOB + "type: pbs\njobs: 2")),
    ):
        dask.delayed(os.getpid)().compute()
    assert "Traceback" not in caplog.text


def test_a_machine_without_the_queue_says_so(cluster_file, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with (
        pytest.raises(ClusterError, match="no qsub command"),
        start_cluster(cluster=cluster_file(JOB + "type: sge")),
    ):
        pass
