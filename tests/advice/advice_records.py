"""Made-up records for a study file with a goal."""

import json
import random

from analysis.synthetic_records import Recorder

from dayzero.analysis import load
from dayzero.judging.slots import Slots
from dayzero.pipeline.manifest import stated_deployment
from dayzero.records.definitions import CURRENT
from dayzero.records.notes import note
from dayzero.records.rounds import SloStep
from dayzero.records.starts import ProbeResult
from dayzero.report.recommendation_file import recommendation_json
from dayzero.study.reader import read_study

OUTPUT_TOKENS = 100
LADDER = "chat: {input_tokens: 128, output_tokens: 100, requests: {1: 100, 8: 100, 32: 100}}"
COMMAND = "vllm serve $MODEL --host $HOST --port $PORT"
LIMITS = "ttft_ms: 500, tpot_ms: 40"
DEMAND = f"{LIMITS}, demand: 50"
OVERLOADED = [note("overloaded", rate=10, growth_s=5, span_s=20)]


def study_text(goal=LIMITS, cases=LADDER, top="", **deployments):
    """Each keyword is a deployment, with its further keys."""
    lines = [
        f"  {name}: {{engine: vllm, command: '{COMMAND}', {keys}}}" for name, keys in deployments.items()
    ]
    return "\n".join(
        [
            "study: demo",
            "model: {repo: example/model, revision: abc}",
            f"goal: {{case: chat, {goal}}}",
            f"cases: {{{cases}}}",
            top,
            "deployments:",
            *lines,
        ]
    )


def metrics(rate, ttft=100, tpot=10, cards=1, **others):
    return {
        "completed": 100,
        "failed": 0,
        "total_input_tokens": 100 * 128,
        "total_output_tokens": 100 * OUTPUT_TOKENS,
        "request_throughput": rate,
        "steady_request_throughput": rate,
        "output_throughput": rate * OUTPUT_TOKENS,
        "total_token_throughput": rate * (OUTPUT_TOKENS + 128),
        "p95_ttft_ms": ttft,
        "p95_tpot_ms": tpot,
        "cards_used": cards or None,
    } | others


def batching(concurrency, speed):
    """A server whose steps get slower as its batch grows."""
    tpot, ttft = (8 + 0.6 * concurrency) / speed, (30 + 8 * concurrency) / speed
    return metrics(
        concurrency / (ttft + tpot * OUTPUT_TOKENS) * 1000, ttft, tpot, joules_per_output_token=0.36
    )


class Bench(Recorder):
    def __init__(self, root, text):
        (root / "study.yaml").write_text(text)
        self.study = read_study(root / "study.yaml", to_run=False)
        plans = map(stated_deployment, self.study.deployments.values())
        super().__init__(root, *plans, goal=self.study.goal)
        self._dice = random.Random(0)

    def started(self, name, start, **fields):
        if not self.results.start_dir(name, start).exists():
            probes = [ProbeResult(name="gpus", status="skipped", summary="no accelerator is visible")]
            self.start(name, start, key=self.plans[name].server_key, probes=probes, **fields)
        return start

    def measure(self, name, case, values, noise=0.005, **fields):
        """Every round of a case, over as many starts as the study asks for."""
        planned = next(planned for planned in self.plans[name].cases if planned.name == case)
        for number in range(1, planned.rounds + 1):
            start = self.started(name, f"s{number % planned.starts}")
            luck = 1 + noise * self._dice.uniform(-1, 1)
            own = {
                key: value * luck if key.endswith("throughput") else value for key, value in values.items()
            }
            self.round(name, case, number, own, start, definitions=CURRENT, **fields)

    def ladder(self, name, rates, **others):
        """By concurrency, a rate within the limits. The other loads are far past them."""
        for case in (case for case in self.plans[name].cases if case.concurrency):
            kept = case.concurrency in rates
            self.measure(
                name, case.name, metrics(rates.get(case.concurrency, 99), 100 if kept else 2000, **others)
            )

    def search(self, name, *rates, case="chat-capacity", **others):
        """Each start confirms a rate, and misses one that is a tenth higher. One rate serves for all."""
        planned = next(planned for planned in self.plans[name].cases if planned.name == case)
        for number in range(1, planned.rounds + 1):
            rate = rates[(number - 1) % len(rates)]
            held = SloStep(rate=rate, met=True, metrics=metrics(rate, **others))
            missed = SloStep(rate=1.1 * rate, met=False, metrics=metrics(rate, ttft=2000))
            values = held.metrics | {"slo_max_rate": rate, "slo_upper_rate": missed.rate}
            start = self.started(name, f"s{number % planned.starts}")
            self.round(name, case, number, values, start, definitions=CURRENT, steps=[held, missed])

    def sweep(self, speeds, **others):
        """Screen these candidates for as long as the screening asks, and then measure the finalists."""
        while due := [
            decision
            for name, decision in load(self.results).screening.decisions.items()
            if decision.reason == "unscreened" and name in speeds
        ]:
            name, plan = due[0].deployment, self.plans[due[0].deployment]
            case = next(planned for planned in plan.cases if planned.name == due[0].next_case)
            slot, start = Slots(self.results, plan).screening(case), self.started(name, "screen")
            self._store(
                slot, start, metrics=batching(case.concurrency, speeds[name]) | others, definitions=CURRENT
            )
        screening = load(self.results).screening
        for name, speed in speeds.items():
            for case in self.plans[name].cases:
                if screening.is_due(name, case.name) and case.concurrency:
                    self.measure(name, case.name, batching(case.concurrency, speed) | others)

    def load(self):
        return load(self.results)

    def stored(self):
        """What recommendation.json holds."""
        study = self.load()
        return json.loads(recommendation_json(study, study.recommendation))

    def outcomes(self):
        return dict(self.load().candidates[["deployment", "outcome"]].to_numpy())

    def flaws(self):
        candidates = self.load().recommendation.candidates
        return {name: candidate.flaw.code for name, candidate in candidates.items() if candidate.flaw}

    def questions(self):
        return [question["reason"] for question in self.stored()["undecided"]]
