"""Benchmark dspherelets beside its peers, as whole processes. Run it on an idle machine.

Usage: python benchmarks/run.py [SECTION ...] [--data FOLDER] [--scale SHARE]

Inputs are generated once into the data folder, and take 25 GB at full scale. The sections that
compare with the last release need this clone's history.
"""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from timing import Run, fastest, run
from workloads import WORKLOADS

HERE = Path(__file__).parent
MAIN = ("narrow", "medium", "wide")
RELEASED = "6947955"  # 1.1.0


def row(*cells: Any) -> None:
    """Print one line of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings: str) -> None:
    """Start a Markdown table."""
    print()
    row(*headings)
    row(*["---"] * len(headings))


class Benchmark:
    """Each method named in SECTIONS prints one table."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.output = options, options.data / "result.zarr"
        options.data.mkdir(parents=True, exist_ok=True)

    def store(self, name: str, share: float = 1) -> Path:
        """Return a workload's store, with `share` times its rows."""
        rows = round(WORKLOADS[name].rows * share * self.options.scale)
        path = self.options.data / f"{name}-{rows}.zarr"
        if not path.exists():
            run(HERE / "workloads.py", name, rows, path)
        return path

    def fit(self, name: str, *flags: Any, share: float = 1) -> Run:
        """Time `dspherelets fit --no-points`. Later flags override earlier ones."""
        work = WORKLOADS[name]
        command = ("-Pm", "dspherelets", "fit", self.store(name, share), self.output)
        settings = ("-d", work.manifold_dim, "--max-depth", work.depth, "--no-points", "--json")
        return self.fresh(*command, *settings, *flags)

    def fresh(self, *command: Any) -> Run:
        """Time a command that writes the result, without the time to delete the last one."""
        runs = []
        while not runs or (len(runs) < self.options.repeats and runs[0].seconds < 45):
            shutil.rmtree(self.output, ignore_errors=True)
            runs.append(run(*command))
        return min(runs, key=lambda one: one.seconds)

    def as_released(self) -> Any:
        """Return a context in which processes import the last release, from git's history."""
        folder = self.options.data.absolute() / RELEASED
        if not folder.exists():
            archive = self.options.data.absolute() / f"{RELEASED}.tar"
            git = ["git", "archive", "--output", archive, RELEASED, "dspherelets"]
            subprocess.run(git, cwd=HERE.parent, check=True)
            shutil.unpack_archive(archive, folder)
        return patch.dict(os.environ, PYTHONPATH=str(folder))

    def peer(self, peer: str, name: str, limit: float = 600) -> Run:
        """Time a peer, or a bare read."""
        work = WORKLOADS[name]
        command = (HERE / "peers.py", peer, self.store(name), work.manifold_dim, work.depth)
        return fastest(*command, repeats=self.options.repeats, limit=limit)

    def peers(self) -> None:
        """Time, memory and last-level training error beside the peers."""
        table("workload", "program", "seconds", "times faster", "peak MB", "training MSE", "shares")
        for name in MAIN:
            others = {peer: self.peer(peer, name) for peer in ("faiss", "sklearn")}
            # vitali can take many minutes, and only matters here if it is the fastest.
            others["vitali"] = self.peer("vitali", name, limit=2 * others["faiss"].seconds)
            best = min(other.seconds for other in others.values())
            for peer, other in ({"bare read": self.peer("read", name)} | others).items():
                seconds = f"{other.seconds:.1f}" if other.result else f"over {other.seconds:.0f}"
                mse = other.result and other.result["mse"]
                row(name, peer, seconds, "", round(other.peak_mb), f"{mse:.4g}" if mse else "", "")
            for flags in ((), ("--memory-limit", "1GB"), ("--memory-limit", "8GB")):
                own = self.fit(name, *flags)
                stages = own.result["seconds"]
                stages = {"start-up": own.seconds - sum(stages.values()), **stages}
                shares = [
                    f"{k} {t / own.seconds:.0%}" for k, t in stages.items() if t > own.seconds / 50
                ]
                mse = own.result["errors"]["train_mse"][-1][2]
                speed = f"{own.seconds:.1f}", f"{best / own.seconds:.1f}", round(own.peak_mb)
                row(
                    name, " ".join(["dspherelets", *flags]), *speed, f"{mse:.4g}", ", ".join(shares)
                )

    def released(self) -> None:
        """Time and last-level training error beside the last release, faiss and a bare read."""
        table("workload", "program", "seconds", "over ours", "peak MB", "training MSE", "stages")
        for name in MAIN:
            with self.as_released():
                self.fit(name, share=0.002)
                released = self.fit(name)
            own = self.fit(name)
            others = {"faiss": self.peer("faiss", name), "bare read": self.peer("read", name)}
            for program, one in {"dspherelets": own, "1.1.0": released, **others}.items():
                mse = one.result.get("mse") or one.result.get("errors", {}).get("train_mse")
                mse = f"{mse[-1][2] if isinstance(mse, list) else mse:.4g}" if mse else ""
                speed = f"{one.seconds:.1f}", f"{one.seconds / own.seconds:.2f}"
                row(name, program, *speed, round(one.peak_mb), mse, one.result.get("seconds", ""))

    def relief(self) -> None:
        """The relief to full depth, beside SciPy's k-d tree. It needs Debian's ferret-datasets."""
        store = self.options.data / "relief.zarr"
        if not store.exists():
            run("-c", "import sys, benchmarks.deep as b; b.write_relief(sys.argv[1])", store)
        command = ("-Pm", "dspherelets", "fit", store, self.output, "-d", 2, "--json")
        table("work", "seconds", "peak MB", "peer", "seconds", "peak MB", "ratio", "stages")
        for flags, peer in (((), "kdtree"), (("--outputs", "normal"), "neighbors")):
            own = self.fresh(*command, "--no-points", *flags)
            other = fastest(HERE / "peers.py", peer, store, 2, 0, repeats=self.options.repeats)
            row(
                *(" ".join(["fit", *flags]), f"{own.seconds:.1f}", round(own.peak_mb)),
                *(peer, f"{other.seconds:.1f}", round(other.peak_mb)),
                *(f"{own.seconds / other.seconds:.2f}", own.result["seconds"]),
            )

    def points(self) -> None:
        """What the per-row outputs add, against Zarr alone reading and writing the same bytes."""
        table("workload", "added seconds", "bare read + write", "ratio", "peak MB")
        for name in MAIN:
            without, full = self.fit(name), self.fit(name, "--points")
            write = run(HERE / "probes.py", "bare_write", self.output).result["seconds"]
            added, bare = full.seconds - without.seconds, self.peer("read", name).seconds + write
            row(name, f"{added:.1f}", f"{bare:.1f}", f"{added / bare:.2f}", round(full.peak_mb))

    def rows(self) -> None:
        """Time and memory as the rows grow, at one depth and with --memory-limit 1GB."""
        table("workload", "rows", "seconds", "ns a row, start-up aside", "peak MB")
        for name, share in (
            ("narrow", 1),
            ("narrow", 10),
            *(("medium", s) for s in (0.3, 1, 3, 10)),
        ):
            own = self.fit(name, "--memory-limit", "1GB", share=share)
            n, inside = own.result["rows"]["total"], sum(own.result["seconds"].values())
            row(name, f"{n:,}", f"{own.seconds:.1f}", round(inside / n * 1e9), round(own.peak_mb))

    def workers(self) -> None:
        """Two workers against one on medium, start-up aside."""
        table("workers", "one: seconds", "two: seconds", "ratio")
        for kind in ("threads", "processes"):
            probe = (HERE / "probes.py", "workers", self.store("medium"))
            one, two = (run(*probe, count, kind).result["seconds"] for count in (1, 2))
            row(kind, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")
        one, two = (run(HERE / "probes.py", "busy", count).result["seconds"] for count in (1, 2))
        row("the machine, on bare matrix products", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")

    def width(self) -> None:
        """The sketch against exact eigenvalues."""
        table("features", "seconds", "peak MB", "planes' MSE / exact")
        for name in ("wide", "widest"):
            work, own = WORKLOADS[name], self.fit(name)
            probe = (HERE / "probes.py", "sketch", self.store(name), work.manifold_dim, work.depth)
            ratio = run(*probe).result["ratio"]
            row(work.features, f"{own.seconds:.1f}", round(own.peak_mb), f"{ratio:.5f}")

    def depth(self) -> None:
        """A deep tree on narrow."""
        table("depth 10: seconds", "depth 16: seconds", "ratio", "depth 16: peak MB")
        usual, deep = self.fit("narrow"), self.fit("narrow", "--max-depth", 16)
        ratio = deep.seconds / usual.seconds
        row(f"{usual.seconds:.1f}", f"{deep.seconds:.1f}", f"{ratio:.1f}", round(deep.peak_mb))

    def latency(self) -> None:
        """Small things that should feel instant."""
        small, rng = self.options.data / "small.csv", random.Random(0)
        lines = [",".join(f"{rng.uniform(0, 8):.1f}" for _ in range(4)) + ",x" for _ in range(150)]
        small.write_text("\n".join(["a,b,c,d,kind", *lines]))
        table("what", "result")
        row("--help", f"{fastest('-m', 'dspherelets', '--help', repeats=5).seconds:.2f} s")
        command = ("-m", "dspherelets", "fit", small, self.output, "-d", 1, "--overwrite")
        run(*command)
        row("fit of a CSV shaped like iris", f"{fastest(*command, repeats=3).seconds:.1f} s")
        rate = run(HERE / "probes.py", "projection", self.store("narrow")).result["rows_per_second"]
        row("Model.project on narrow, one core", f"{rate / 1e6:.1f} million rows a second")

    def first(self) -> None:
        """The first fit after an installation, which compiles, against importing the libraries."""
        imports = fastest("-c", "import dask.array, numba, scipy.linalg, zarr", repeats=3).seconds
        table("workload", "seconds", "times the imports")
        for name in MAIN:
            with (
                tempfile.TemporaryDirectory() as empty,
                patch.dict(os.environ, NUMBA_CACHE_DIR=empty),
            ):
                work, store = WORKLOADS[name], self.store(name, 0.002)
                command = ("fit", store, self.output, "-d", work.manifold_dim, "--overwrite")
                seconds = run("-m", "dspherelets", *command).seconds
            row(name, f"{seconds:.1f}", f"{seconds / imports:.1f}")

    def answers(self) -> None:
        """What a fitted model says of rows in memory."""
        table("workload", "method", "first call: seconds", "rows a second", "1.1.0", "ratio")
        for name in MAIN:
            command = HERE / "answers.py", name, self.store(name)
            with self.as_released():
                released = run(*command).result
            for method, (first, rate) in run(*command).result.items():
                rates = f"{rate:,.0f}", f"{released[method][1]:,.0f}"
                row(name, method, f"{first:.2f}", *rates, f"{rate / released[method][1]:.2f}")

    def cluster(self) -> None:
        """An input of over 8 times the workers' memory, and the plan for a far larger one."""
        limit = 790_000_000
        probe = ("larger_than_memory", self.store("medium", 10), self.output, limit)
        seen = run(HERE / "probes.py", *probe).result
        table("what", "result")
        row("input / workers' memory", f"{seen['rows'] * seen['features'] * 4 / (2 * limit):.1f}")
        for who in ("worker", "driver"):
            sizes = seen[f"{who}_peak"] / 1e6, seen[f"{who}_memory"] / 1e6
            row(f"{who}: peak, and the dry run's estimate", "{:.0f} MB, {:.0f} MB".format(*sizes))
        plan = run(HERE / "probes.py", "planning")
        graphs = "{graphs} graphs of at most {largest} tasks".format(**plan.result)
        row("planning 10^10 × 32", f"{plan.seconds:.1f} s, {plan.peak_mb:.0f} MB, {graphs}")


SECTIONS = (
    "relief",
    "released",
    "peers",
    "points",
    "rows",
    "workers",
    "width",
    "depth",
    "latency",
    "first",
    "answers",
    "cluster",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--data", type=Path, default=Path("benchmark-data"))
    parser.add_argument("--scale", type=float, default=1.0, help="share of the usual rows")
    parser.add_argument("--repeats", type=int, default=2, help="of runs under 45 seconds")
    benchmark = Benchmark(parser.parse_args())
    if unknown := set(benchmark.options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    for name in MAIN:  # Fills the compile cache.
        benchmark.fit(name, "--points", share=0.002)
    for section in benchmark.options.sections or SECTIONS:
        print(f"\n## {section}: {getattr(benchmark, section).__doc__}")
        getattr(benchmark, section)()
