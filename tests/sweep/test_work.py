"""What a run of a sweep has left to do, from made-up records."""

import json

import pytest
from analysis.synthetic_records import Recorder, check

from dayzero.errors import DayzeroError
from dayzero.judging.slots import Slots
from dayzero.pipeline.manifest import planned_deployment, store_manifest
from dayzero.pipeline.tasks import work_of
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.records import audit_screening
from dayzero.records.starts import INTERRUPTED
from dayzero.study.reader import read_study

FAST, SLOW, NEW = "s+speed-20", "s+speed-5", "s+speed-40"


class Sweep(Recorder):
    """At concurrency c, a server of some speed gives speed × c requests a second, with a TTFT of 40 × c."""

    def __init__(self, root):
        self.root, self.starts = root, 0
        self.data = {
            "study": "demo",
            "rounds": 2,
            "starts": 1,
            "cases": {
                "chat": {"input_tokens": 8, "output_tokens": 8, "requests": {1: 8, 2: 8, 4: 8, 8: 8}},
                "other": {"input_tokens": 9, "output_tokens": 8, "requests": {1: 8}},
            },
            "goal": {"case": "chat", "ttft_ms": 100},
            "deployments": {
                "s": {"engine": "openai", "command": "serve $PORT --speed 10", "sweep": {"--speed": [20, 5]}}
            },
        }
        super().__init__(root)
        self.edit()

    def edit(self, speeds=None, **keys):
        self.data |= keys
        if speeds:
            self.data["deployments"]["s"]["sweep"] = {"--speed": speeds}
        (self.root / "study.yaml").write_text(json.dumps(self.data))
        self.study = read_study(self.root / "study.yaml")
        self.plans = {
            name: planned_deployment(self.study, own) for name, own in self.study.deployments.items()
        }

    def started(self, name, **fields):
        self.starts += 1
        return self.start(name, f"s{self.starts}", key=self.plans[name].server_key, **fields).id

    def store(self, name, case, start, number=None, **fields):
        plan = self.plans[name]
        [case] = [planned for planned in plan.cases if planned.name == case]
        slot = self.slot(name, case.name, number) if number else Slots(self.results, plan).screening(case)
        rate = plan.swept["--speed"] * case.concurrency
        self._store(
            slot, start, metrics={"request_throughput": rate, "p95_ttft_ms": 40 * case.concurrency}, **fields
        )

    def run(self):
        """Stands in for the jobs, and returns the deployment of each start."""
        started = []
        for name in self.work().to_screen:
            start = None
            while case := self.work().screening.decisions[name].while_up:
                if not start:
                    start = self.started(name)
                    started.append(name)
                self.store(name, case, start)
        starts = {}
        for task in filter(lambda task: task.needs_server, self.work().wanted):
            if task.deployment not in starts:
                starts[task.deployment] = self.started(task.deployment)
            self.store(task.deployment, task.subject, starts[task.deployment], task.round)
        store_manifest(self.study, "", [])
        return [*started, *starts]

    def work(self, pattern="*", **options):
        return work_of(self.study, pattern, **options)

    def reason(self, name):
        return self.work().screening.decisions[name].reason

    def audit(self):
        audit_screening(self.results, self.results.manifest(), found := Audit())
        return found.problems


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Sweep(tmp_path)


def test_only_what_is_new_is_run(sweep):
    assert sweep.run() == ["s", FAST, SLOW, "s", FAST]
    due = {(task.deployment, task.subject) for task in sweep.work().wanted}
    assert due == {
        (name, case) for name in ("s", FAST) for case in ("chat-c1", "chat-c2", "chat-c4", "other-c1")
    }
    sweep.edit(goal={"case": "chat", "ttft_ms": 100, "demand": 9})
    due = {(task.deployment, task.subject) for task in sweep.work().wanted if task.needs_server}
    assert due == {("s", "chat-capacity"), (FAST, "chat-capacity")}
    for goal in {"ttft_ms": 50}, {"ttft_ms": 145}:
        sweep.edit(goal={"case": "chat"} | goal, price={"hour": 3})
        assert sweep.run() == []
    sweep.edit([20, 5, 40], goal={"case": "chat", "ttft_ms": 100})
    assert sweep.run() == [NEW, NEW]
    assert sweep.reason(FAST) == "measured"
    sweep.edit(goal={"case": "chat", "ttft_ms": 200})  # now chat-c4 is kept, and nothing is known of chat-c8
    assert sweep.run() == ["s", FAST, NEW, "s", NEW]


def test_a_sweep_that_was_measured_without_a_goal_answers_one(sweep):
    sweep.edit(goal=None)
    assert sweep.run() == ["s", FAST, SLOW]
    sweep.edit(goal={"case": "chat", "ttft_ms": 100})
    assert sweep.run() == []


def test_a_new_name_for_the_recipe_screens_nothing_again(sweep):
    sweep.run()
    sweep.edit(deployments={"t": sweep.data["deployments"]["s"]})
    assert not sweep.work().to_screen
    assert not any(task.needs_server for task in sweep.work().wanted)
    assert sweep.reason("t+speed-5") == "cannot_win"


def test_a_kill_is_no_failure_and_one_failure_is_no_finding(sweep):
    sweep.started(FAST, error=INTERRUPTED, ready_at=None)
    assert sweep.reason(FAST) == "unscreened"
    start = sweep.started(FAST)
    slot = Slots(sweep.results, sweep.plans[FAST]).screening(sweep.plans[FAST].cases[0])
    slot.begin("run", start)
    slot.begin("run", start)
    sweep.store(FAST, "chat-c1", start, problems=["the supervisor ended"], server_died=True)
    assert sweep.reason(FAST) == "unscreened"
    sweep.store(FAST, "chat-c1", start, problems=["HTTP 500"])
    assert sweep.reason(FAST) == "failed_round"


def test_a_failed_start_is_tried_again_only_if_it_cost_no_load_or_is_the_recipes(sweep):
    sweep.started("s", error="out of memory", ready_at=None)
    sweep.started(FAST, error="out of memory", ready_at=None)
    sweep.started(SLOW, error="a probe failed", ready_at=None, launched_at=None)
    assert sweep.reason(FAST) == sweep.reason(SLOW) == "failed_start"
    assert sweep.work().to_screen == {"s": ["chat-c1"], SLOW: ["chat-c1"]}
    assert sweep.work(FAST, redo=True).to_screen == {FAST: ["chat-c1"]}


def test_the_budget_is_counted_from_the_records_and_stays_decided(sweep):
    # A start takes 65 s and a round 12 s. So a screening takes 101 s, and a full measurement 161 s.
    sweep.edit(goal={"case": "chat", "ttft_ms": 100, "budget": 2 * 101 + 2 * 161})
    assert sweep.run() == ["s", FAST, "s", FAST]
    assert sweep.reason(SLOW) == "budget"
    assert not sweep.work().to_screen
    sweep.edit(goal={"case": "chat", "ttft_ms": 100, "budget": "1h"})
    assert sweep.run() == [SLOW]


def test_the_reference_goes_first_and_no_candidate_starts_without_it(sweep):
    sweep.edit(checks=["fidelity"], gates=["fidelity"], fidelity={"reference": SLOW})
    assert list(sweep.work().to_screen) == [SLOW, "s", FAST]
    assert list(sweep.work(FAST).to_screen) == [SLOW, FAST]
    assert not sweep.work().screening.decisions[FAST].while_up
    sweep.started(SLOW, error="out of memory", ready_at=None)
    assert sweep.reason(FAST) == "no_reference"


def test_a_failed_gate_leaves_only_that_gate_in_the_report(sweep):
    sweep.edit(checks=["text", "code"], gates=["text"])
    sweep.checks(FAST, "text", check("text", "stream", "fail"))
    assert sweep.reason(FAST) == "failed_gate"
    narrowed = sweep.work().screening.narrowed(sweep.plans[FAST])
    assert (narrowed.cases, list(narrowed.checks)) == ([], ["text"])


@pytest.mark.parametrize(
    ("pattern", "screened", "measured"),
    [
        (f"{FAST}/chat-c2", {}, {FAST}),
        ("*/chat-c2", {}, {"s", FAST}),
        (SLOW, {SLOW: ["chat-c1", "chat-c2", "chat-c4"]}, set()),
        (f"{SLOW}/chat-c2", {SLOW: ["chat-c2"]}, set()),
        (f"{FAST}/chat-c2/screening", {FAST: ["chat-c2"]}, set()),
    ],
)
def test_rerun_measures_finalists_and_screens_the_others(sweep, pattern, screened, measured):
    sweep.run()
    work = sweep.work(pattern, redo=True)
    assert (work.to_screen, {task.deployment for task in work.wanted}) == (screened, measured)
    for spared in f"{SLOW}/other", f"{FAST}/chat-c8":
        with pytest.raises(DayzeroError, match="spared"):
            sweep.work(spared, redo=True)


def test_the_audit_derives_the_decisions_and_wants_new_starts(sweep):
    sweep.run()
    assert not sweep.audit()
    honest = sweep.results.screening_file.read_text()
    sweep.results.screening_file.write_text(honest.replace("cannot_win", "failed_gate"))
    [problem] = sweep.audit()
    assert f"{SLOW}.reason" in problem
    sweep.results.screening_file.write_text(honest)
    sweep.store(FAST, "chat-c2", sweep.results.screening_starts(FAST)[0], 1)
    [problem] = sweep.audit()
    assert f"{FAST}/chat-c2/round1.json" in problem
