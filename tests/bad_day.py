"""Injects faults into real runs, and checks after each what must always hold."""

import csv
import io
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import time
from contextlib import ExitStack, closing, suppress

import psutil
from provenance.scripted_hub import ScriptedHub, small_model
from workbench import Workbench, until

from dayzero.analysis import load
from dayzero.records.layout import ResultsDir
from dayzero.report.files import summary_csv

ROUNDS = 2
TRACE = "timestamp,input_length,output_length\n0,11,4\n50,11,4\n"
# Every round of these has 8 output tokens.
WORKLOADS = {
    "sessions": {"turns": 2, "input_tokens": 11, "output_tokens": 4, "sessions": {1: 1}},
    "replay": {"trace": {"path": "trace.csv", "time_unit": "ms"}, "speed": 1},
}
KINDS = ["fixed", *WORKLOADS, "sweep"]


class BadDay:
    """One study of two deployments, or of a sweep.

    Each fault strikes a run that has rounds left, and the next run must complete the study. A fault's method
    returns whether it found something to strike.
    """

    options = ()
    """Further arguments of Snakemake."""

    def __init__(self, folder, seed, target="measure", starts=1, kind="fixed"):
        self.random, self.target = random.Random(seed), target
        self.starts, self.kind = starts, kind
        self._exit = ExitStack()
        self.run = None
        self.finished = {}
        self.bench = self._prepare(folder)

    def _prepare(self, folder):
        self.hub = self._exit.enter_context(ScriptedHub())
        files = small_model()
        del files["tokenizer.json"]  # it is no real one, and a replay would read it
        self.hub.commit(files)
        folder.mkdir(parents=True)
        mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder]
        self.can_fill_disk = subprocess.run(mount, capture_output=True).returncode == 0
        if self.can_fill_disk:
            self._exit.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        bench = self._workbench(folder / "study", model=self.hub.model(), starts=self.starts)
        if self.kind in WORKLOADS:
            (bench.folder / "trace.csv").write_text(TRACE)
            bench.study["cases"] = {"one": WORKLOADS[self.kind]}
        if self.kind == "sweep":
            del bench.study["deployments"]["b"]
            bench.study["deployments"]["a"]["sweep"] = {"VARIANT": []}
            bench.study["goal"] = {"case": "one", "ttft_ms": 600_000, "finalists": 1}
        return bench

    def close(self):
        self._exit.close()

    def _workbench(self, folder, **keys):
        bench = Workbench(folder, ("a", "b"), rounds=ROUNDS, **keys)
        bench.study["timeouts"] |= {"idle": 3, "start": 30}
        return self._exit.enter_context(closing(bench))

    def suffer(self, fault):
        """Returns whether the fault struck."""
        self._leave_work()
        self.finished = self._accepted()
        struck = getattr(self, fault)()
        self._remember()
        self.run.communicate(timeout=300)
        until(lambda: not self._alive(), 60)
        self._undo_faults()
        self._check()
        self.bench.run(self.target, *self.options)
        self._check()
        assert self._accepted().items() >= self.finished.items(), "a finished round was lost or altered"
        for name in self._measured_in_full():
            rounds = self._rounds_of(name)
            assert len(rounds) == ROUNDS, f"{name} lacks a round"
            assert len({record["start"] for record in rounds}) >= self.starts, "two turns shared a start"
        if self.target == "report":
            assert (self.bench.folder / "reports/demo/index.html").read_text().rstrip().endswith("</html>")
        assert not self._alive()
        return struck

    def _alive(self, marker=""):
        return self.bench.alive(marker)

    def _undo_faults(self):
        (self.bench.folder / "ballast").unlink(missing_ok=True)
        self.hub.cut_after = None

    def _measured_in_full(self):
        if self.kind != "sweep":
            return list(self.bench.study["deployments"])
        decisions = json.loads((self.bench.results / "screening.json").read_text())["decisions"]
        assert len(decisions) == 1 + len(self.bench.study["deployments"]["a"]["sweep"]["VARIANT"])
        assert {decision["status"] for decision in decisions} <= {"finalist", "dropped"}
        return [decision["deployment"] for decision in decisions if decision["status"] == "finalist"]

    def _rounds_of(self, name):
        return [json.loads(data) for file, data in self._accepted().items() if file.parts[-3] == name]

    def _leave_work(self):
        for file in self.random.sample(sorted(self._accepted()), min(len(self._accepted()), 2)):
            file.unlink()
        if self.kind == "sweep":
            values = self.bench.study["deployments"]["a"]["sweep"]["VARIANT"]
            values.append(len(values))

    def _accepted(self):
        found = {}
        for file in self.bench.results.glob("*/*/round*.json"):
            with suppress(FileNotFoundError):
                found[file] = file.read_bytes()
        return found

    def _remember(self):
        self.finished = self._accepted() | self.finished

    def _check(self):
        """The table holds exactly the rounds on disk, and each of those is whole and valid."""
        self._remember()
        if not (self.bench.results / "manifest.json").exists():
            return
        results = ResultsDir(self.bench.results)
        table = csv.DictReader(io.StringIO(summary_csv(load(results))))
        decisions = load(results).screening.decisions
        dropped = {name for name, decision in decisions.items() if decision.status == "dropped"}
        rows = {row["deployment"]: row for row in table if row["metric"] == "output_throughput"}
        for name in {*rows, *(file.parts[-3] for file in self._accepted())}:
            rounds = self._rounds_of(name)
            assert all(
                metrics["valid"] and metrics["total_output_tokens"] == 8 and not metrics["failed"]
                for metrics in rounds
            )
            if name in dropped:  # a finalist that lost a round to a fault must compete again
                rounds = []
            assert int(rows.get(name, {}).get("rounds", 0)) == len(rounds)
            if rounds:
                assert float(rows[name]["median"]) == statistics.median(
                    metrics["output_throughput"] for metrics in rounds
                )

    def _start(self):
        self.run = self.bench.start(self.target, *self.options)

    def _at_some_moment(self, marker, within):
        """Start a run, and give the processes that have the marker, some time after the first appears."""
        self._start()
        until(lambda: self._alive(marker) or self.run.poll() is not None, 300)
        time.sleep(self.random.uniform(0, within))
        return self._alive(marker)

    def _signal(self, marker, within, sign=signal.SIGKILL, pick=lambda found: found):
        with suppress(psutil.NoSuchProcess, IndexError):
            self.random.choice(pick(self._at_some_moment(marker, within))).send_signal(sign)
            return True
        return False

    @staticmethod
    def _engines(found, *, workers):
        """A worker is a fork of the engine that has left its session."""
        python = [process for process in found if "python" in process.name()]
        return [process for process in python if (not psutil.pid_exists(os.getsid(process.pid))) == workers]

    def kill_snakemake(self):
        return self._signal("-m snakemake", 6)

    def kill_job(self):
        return self._signal("dayzero.pipeline.job", 5)

    def kill_notebook_job(self):
        return self._signal("dayzero.report.export.kernel", 3, pick=lambda found: [found[0].parent()])

    def kill_notebook_kernel(self):
        return self._signal("dayzero.report.export.kernel", 3)

    def kill_supervisor(self):
        return self._signal("dayzero.serving.supervisor", 3)

    def kill_reaper(self):
        return self._signal("dayzero.serving.reaper", 1.5)

    def kill_server(self):
        return self._signal("scripted_engine", 1, pick=lambda found: self._engines(found, workers=False))

    def kill_worker(self):
        self.bench.study["timeouts"]["start"] = 8
        return self._signal("scripted_engine", 1, pick=lambda found: self._engines(found, workers=True))

    def hang_server(self):
        self.bench.study["timeouts"]["start"] = 8
        return self._signal(
            "scripted_engine", 1, signal.SIGSTOP, lambda found: self._engines(found, workers=False)
        )

    def fill_disk(self):
        if not (self._at_some_moment("-m snakemake", 5) and self.can_fill_disk):
            return False
        with suppress(OSError), (self.bench.folder / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        return True

    def cut_download(self):
        shutil.rmtree(self.bench.folder / "cache", ignore_errors=True)
        self.hub.cut_after, before = self.random.randrange(15_000), len(self.hub.requests)
        self._start()
        until(lambda: any(getattr(request, "was_cut", False) for request in self.hub.requests[before:]))
        if self.random.random() < 0.5:
            self.run.kill()
        return True

    def truncate_record(self):
        kind = self.random.choice(
            [
                "round*.json",
                "attempt.json",
                "*.last",
                "manifest.json",
                "start.json",
                "*.jsonl",
                "_history.json",
                "screening.json",
            ]
        )
        # One damaged copy of a round is mended from the other; losing both is a second fault.
        whole = all(map(_is_json, self.bench.results.rglob("attempt.json")))
        files = sorted(self.bench.results.rglob(kind)) if whole or kind != "round*.json" else []
        if files:
            file = self.random.choice(files)
            os.truncate(file, self.random.randrange(max(file.stat().st_size - 2, 1)))
        self._start()
        return bool(files)

    def second_run_here(self):
        self._at_some_moment("dayzero.pipeline.job", 1)
        self.bench.start(self.target, *self.options).communicate()
        return True

    def second_run_elsewhere(self):
        other = self._workbench(self.bench.folder.with_name(f"other {self.random.getrandbits(32)}"))
        other.env["DAYZERO_HOST_LOCK"] = self.bench.env["DAYZERO_HOST_LOCK"]
        other.study["rounds"], began = 1, time.time()
        second = other.start()
        self._start()
        other.finish(second)
        self.run.wait(120)
        events = [event for bench in (self.bench, other) for event in bench.events("start", "stop")]
        order = [
            event["event"]
            for event in sorted(events, key=lambda event: event["time"])
            if event["time"] > began
        ]
        assert order == ["start", "stop"] * (len(order) // 2), "two servers were up together"
        return True


def _is_json(file):
    with suppress(ValueError):
        return bool(json.loads(file.read_bytes()))
    return False


REPORT_FAULTS = ["kill_notebook_job", "kill_notebook_kernel"]
"""These strike only where the target is `report`."""
FAULTS = [
    "kill_snakemake",
    "kill_job",
    "kill_supervisor",
    "kill_reaper",
    "kill_server",
    "kill_worker",
    "hang_server",
    "fill_disk",
    "cut_download",
    "truncate_record",
    "second_run_here",
    "second_run_elsewhere",
]
