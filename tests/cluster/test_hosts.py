"""A scheduler and two workers on separate hosts, which share nothing but a real S3 server."""

import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

from tests.cluster.gate import Gate
from tests.cluster.hosts import kill, network
from tests.cluster.jobs import BRANCH_STAGES, DEEP, GATE_ROW, PASSES, RESUMABLE, assert_same_result
from tests.cluster.processes import PATIENCE, wait_for
from tests.cluster.s3 import environment_for
from tests.support import unavailable

pytestmark = pytest.mark.cluster

# SeaweedFS names sockets in /tmp after its ports, so two runs at once need different ones.
PORT = 10_000 + 4 * (os.getpid() % 2000)
SERVICES = {name: PORT + k for k, name in enumerate(("s3", "master", "volume", "filer"))}
SCHEDULER = "tcp://10.77.0.2:8786"
# Dask gives up a silent connection after 30 s, and allows no less than 11 s.
IMPATIENT = {f"DASK_DISTRIBUTED__COMM__TIMEOUTS__{name}": "11s" for name in ("TCP", "CONNECT")}
FILES = "import s3fs; files = s3fs.S3FileSystem(); "
OUTAGE_SECONDS = 16  # longer than the S3 client's own retries last by default


class Site:
    """The hosts and what runs on them."""

    def __init__(self, hosts, gate, folder):
        self.hosts, self.gate, self.folder = hosts, gate, folder
        self.driver, self.workers = hosts["driver"], [hosts["first"], hosts["second"]]

    def start_s3(self):
        host, data = self.hosts["s3"], self.hosts["s3"].scratch
        self.s3 = host.start(
            *(shutil.which("weed"), "server", f"-dir={data}", f"-ip={host.address}", "-s3"),
            *(f"-{name}.port={port}" for name, port in SERVICES.items()),
            *(f"-{name}.localSocket={data}/{name}.sock" for name in ("s3", "filer")),
            *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=32"),
            *("-master.telemetry=false", "-s3.port.iceberg=0"),
        )

    def s3_listens(self):
        knock = f"import socket; socket.create_connection(({self.hosts['s3'].address!r}, {PORT}))"
        return self.driver.start(sys.executable, "-c", knock, log=Path(os.devnull)).wait() == 0

    def start_dask(self):
        quiet = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        program = (sys.executable, "-m", "distributed.cli.dask_scheduler")
        self.driver.start(*program, "--host", self.driver.address, *quiet)
        for host in self.workers:
            program = (sys.executable, "-m", "distributed.cli.dask_worker", SCHEDULER)
            host.start(*program, "--host", host.address, "--nthreads", 1, "--no-nanny", *quiet)
        wait_for(lambda: all("Registered to" in host.log.read_text() for host in self.workers))

    def fit(self, name, *options, stages=None):
        """Start a fit, and yield each visit to the gate. It goes on when the next is asked for."""
        self.gate.reset()
        if stages:
            self.gate.open_for_the_trunk()
        log, stores = self.folder / "fit.log", ("s3://data/roll.zarr", f"s3://data/{name}")
        command = (sys.executable, "-m", "tests.cluster.gate", "fit", *stores, *RESUMABLE, *options)
        job = self.driver.start(*command, "--scheduler", SCHEDULER, log=log)
        for _ in range(len(stages) if stages else PASSES):
            visit = wait_for(lambda: self.gate.arrival() or job.poll() is not None)
            assert visit is not True, log.read_text()
            yield visit
            self.gate.release(visit)
        assert job.wait(PATIENCE) == 0, log.read_text()
        lines = log.read_text().splitlines()
        assert not any("Traceback" in line for line in lines)
        passes = [line for line in lines if "rows" in line and "%" in line]
        assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", line) for line in passes)

    def download(self, name, folder):
        self.driver.python(f"{FILES}files.get('data/{name}', {str(folder)!r}, recursive=True)")
        return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory, roll, expected):
    if not shutil.which("weed"):
        unavailable("SeaweedFS is not installed: conda-forge's seaweedfs")
    folder, gate = tmp_path_factory.mktemp("site"), Gate(tmp_path_factory.mktemp("gate"), GATE_ROW)
    environment = environment_for(f"http://10.77.0.1:{PORT}") | gate.environment | IMPATIENT
    del environment["AWS_SESSION_TOKEN"]
    try:
        with network(("s3", "driver", "first", "second"), folder, environment) as hosts:
            site = Site(hosts, gate, folder)
            site.start_s3()
            site.start_dask()
            wait_for(site.s3_listens)
            upload = f"files.mkdir('data'); files.put({str(roll)!r}, 'data/', recursive=True)"
            site.driver.python(FILES + upload)
            yield site
    finally:
        for name, port in SERVICES.items():
            Path(f"/tmp/seaweedfs-{name}-grpc-{port + 10_000}.sock").unlink(missing_ok=True)


def test_a_restart_of_the_s3_server_changes_nothing(site, expected, tmp_path):
    for number, visit in enumerate(site.fit("result.zarr"), 1):
        if number == PASSES:  # This one both reads and writes.
            kill(site.s3)
            site.gate.release(visit)
            time.sleep(OUTAGE_SECONDS)
            site.start_s3()
    assert len({visit.pid for visit in site.gate.visits()}) == 2
    assert_same_result(site.download("result.zarr", tmp_path / "copy"), expected)


def test_branches_pass_between_hosts_through_the_server(site, expected_deep, tmp_path):
    assert [visit.fold for visit in site.fit("deep.zarr", *DEEP, stages=BRANCH_STAGES)] == (
        BRANCH_STAGES
    )
    assert len({visit.pid for visit in site.gate.visits() if visit.fold == "Grower"}) == 2
    assert_same_result(site.download("deep.zarr", tmp_path / "copy"), expected_deep)


def test_a_worker_whose_link_is_cut_changes_nothing(site, expected, tmp_path):
    # After the test above, this also replaces a result on the server.
    for number, visit in enumerate(site.fit("result.zarr", "--overwrite"), 1):
        if number == 3:
            [victim] = [host for host in site.workers if host.runs(visit.pid)]
            victim.link("down")
            cut = visit
    others = [each for each in site.gate.visits() if each.pid != cut.pid]
    assert cut[:3] in [each[:3] for each in others]
    assert_same_result(site.download("result.zarr", tmp_path / "copy"), expected)
