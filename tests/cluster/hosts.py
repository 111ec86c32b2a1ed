"""Hosts on a network of their own: namespaces on a bridge, with no route to anywhere else."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.cluster.processes import PATIENCE, end, family
from tests.support import unavailable


class Host(ExitStack):
    """A network namespace with a scratch folder that no other host sees.

    Both last as long as their processes, so a test that is killed leaves no interface or mount.
    """

    def __init__(self, name, address, folder, environment):
        super().__init__()
        self.name, self.address, self.scratch = name, address, folder / "scratch"
        self.log = folder / f"{name}.log"
        self.scratch.mkdir(exist_ok=True)
        self._environment = environment | dict.fromkeys(("HOME", "TMPDIR"), str(self.scratch))
        hold = 'mount -t tmpfs tmpfs "$0" && ip link set lo up && echo ready && exec cat'
        self._holder = self.enter_context(
            subprocess.Popen(
                ["unshare", "--net", "--mount", "sh", "-c", hold, self.scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        self.pid = self._holder.pid
        if self._holder.stdout.readline() != b"ready\n":
            self.close()
            unavailable("several hosts need the right to make network and mount namespaces")

    def start(self, *command, log=None):
        """Start a process here, which ends with the host at the latest."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount"]
        with (log or self.log).open("a") as file:
            process = subprocess.Popen(
                [*enter, "env", f"--chdir={self.scratch}", *map(str, command)],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        self.callback(kill, process)
        return process

    def run(self, *command):
        assert self.start(*command).wait(PATIENCE) == 0, self.log.read_text()

    def python(self, code):
        self.run(sys.executable, "-c", code)

    def link(self, state):
        """Take the host's link "down", so that packets to it vanish, or bring it "up"."""
        self.run("ip", "link", "set", "eth0", state)

    def runs(self, pid):
        return Path(f"/proc/{pid}/ns/net").samefile(f"/proc/{self.pid}/ns/net")


def kill(process):
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            end(family(process.pid))
    process.wait()


@contextmanager
def network(names, folder, environment):
    """Yield a host for each name, by name. The first has the address 10.77.0.1, and so on."""
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        unavailable("several hosts need iproute2 and util-linux")
    with ExitStack() as stack:
        switch, hosts = stack.enter_context(Host("switch", None, folder, environment)), {}
        switch.run("ip", "link", "add", "name", "bridge0", "up", "type", "bridge")
        for number, name in enumerate(names, 1):
            host = stack.enter_context(Host(name, f"10.77.0.{number}", folder, environment))
            peer = ("peer", "name", "eth0", "netns", host.pid)
            switch.run(
                "ip",
                "link",
                "add",
                f"port{number}",
                "up",
                "master",
                "bridge0",
                "type",
                "veth",
                *peer,
            )
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.link("up")
            hosts[name] = host
        yield hosts
