"""Local worker processes, and schedulers that are already running."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

from dspherelets.engine.clusters.starting import start_cluster
from dspherelets.engine.workers import active_client
from dspherelets.exceptions import ClusterError
from tests.cluster.processes import PATIENCE, family, free_port, is_alive, listening

pytestmark = pytest.mark.cluster


@pytest.fixture
def scheduler(tmp_path):
    """A scheduler with no workers, which has written a scheduler file."""
    file = {"scheduler_file": tmp_path / "scheduler.json", "dashboard": False}
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, scheduler_kwargs=file, **loopback) as cluster:
        yield cluster


def test_local_processes_listen_on_loopback_only_and_end_with_the_block(cluster_file):
    port, before = free_port(), listening(family())
    file = cluster_file(f"type: processes\nworkers: 2\nmemory_limit: 1GB\ndashboard_port: {port}")
    with start_cluster(cluster=file) as client:
        pids = set(client.run(os.getpid).values())
        assert dask.delayed(os.getpid)().compute() in pids
        workers = client.scheduler_info()["workers"].values()
        assert [(each["nthreads"], each["memory_limit"]) for each in workers] == [(1, 10**9)] * 2
        opened = listening(family()) - before
    assert ("127.0.0.1", port) in opened
    assert {host for host, _ in opened} == {"127.0.0.1"}
    assert not any(map(is_alive, pids))
    assert dask.delayed(os.getpid)().compute() == os.getpid()


def test_a_running_scheduler_is_used_and_left_running(scheduler, cluster_file, tmp_path):
    scheduler.scale(1)
    file = cluster_file(f"type: scheduler\nscheduler_file: {tmp_path}/scheduler.json")
    for options in ({"scheduler": scheduler.scheduler_address}, {"cluster": file}):
        finished = scheduler.scheduler.n_tasks
        with start_cluster(**options):
            assert dask.delayed(sum)([1, 2]).compute() == 3
        assert scheduler.scheduler.n_tasks > finished


def test_a_scheduler_without_workers_is_not_waited_on_for_ever(scheduler, cluster_file):
    address = scheduler.scheduler_address
    file = cluster_file(f"type: scheduler\naddress: {address}\nworker_timeout: 0.1s")
    with pytest.raises(ClusterError, match="No Dask worker"), start_cluster(cluster=file):
        dask.delayed(sum)([1, 2]).compute()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("address: 127.0.0.1:{port}", "Cannot reach the Dask scheduler at tcp://127.0.0.1:"),
        ("address: http://127.0.0.1:{port}", "Cannot reach"),
        ("scheduler_file: {folder}/absent.json", "did not appear within 0.2 s"),
        ("scheduler_file: {folder}/cluster.yaml", "not a Dask scheduler file"),
        ("address: tls://127.0.0.1:{port}\nsecurity: {{tls_ca_file: absent}}", "not a file"),
    ],
)
def test_an_unreachable_scheduler_is_one_line(cluster_file, tmp_path, line, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        line = line.format(port=closed.getsockname()[1], folder=tmp_path)
        file = cluster_file(f"type: scheduler\ntimeout: 0.2s\n{line}")
        with pytest.raises(ClusterError, match=message) as caught, start_cluster(cluster=file):
            pass
    assert "\n" not in str(caught.value)
    # The exception still refers to the failed client here, so collection cannot hide it.
    assert active_client() is None
    assert dask.delayed(os.getpid)().compute() == os.getpid()


def test_a_task_that_keeps_killing_its_worker_is_one_line():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        pytest.raises(ClusterError, match=r"2 workers died.*`memory_limit`"),
        start_cluster(processes=True, workers=1),
    ):
        dask.delayed(os._exit)(1).compute()


NEVER_CLOSING = """
import asyncio, os, distributed, dspherelets
from dspherelets.engine.clusters import clients
from tests.cluster.processes import is_alive, wait_for

async def never(nanny, *_, **__):
    nanny.status = distributed.core.Status.closing
    await asyncio.sleep(3600)

clients.CLOSE_TIMEOUT = 1.0
with dspherelets.start_cluster(processes=True, workers=1) as client:
    [pid] = client.run(os.getpid).values()
    distributed.Nanny.close = never
wait_for(lambda: not is_alive(pid), 20)
os._exit(0)
"""


def test_a_worker_that_dask_cannot_close_is_killed():
    script, top = [sys.executable, "-c", NEVER_CLOSING], Path(__file__).parents[2]
    assert subprocess.run(script, cwd=top, timeout=PATIENCE).returncode == 0


def test_a_scheduler_that_goes_away_is_one_line(scheduler, cluster_file):
    file = cluster_file(f"type: scheduler\naddress: {scheduler.scheduler_address}\ntimeout: 2s")
    with pytest.raises(ClusterError, match="was lost"), start_cluster(cluster=file) as client:
        future = client.submit(sum, [1, 2])
        scheduler.close()
        future.result()
