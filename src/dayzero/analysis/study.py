"""A study's records as tidy DataFrames. Tables, plots, `compare` and `audit` all read these."""

from collections.abc import Callable
from functools import cache, cached_property

import pandas as pd

from dayzero.analysis import rounds, tool_calls
from dayzero.analysis.accuracy import accuracy_comparisons_frame
from dayzero.analysis.attempts import attempts_frame, time_spent_frame
from dayzero.analysis.check_results import check_results_frame, judged_checks
from dayzero.analysis.comparisons import judged_values_frame, load_changes_frame, values_frame
from dayzero.analysis.environment import environment_frame, settings_frame
from dayzero.analysis.families import families
from dayzero.analysis.fidelity import fidelity_frame, positions_frame
from dayzero.analysis.headroom import headroom_frame
from dayzero.analysis.model_facts import models_frame
from dayzero.analysis.predictions import Question, length_curves_frame, lone_requests_frame
from dayzero.analysis.recommendation import candidates_frame, loads_frame, recommend
from dayzero.analysis.results import StudyResults
from dayzero.analysis.speculation import by_position
from dayzero.analysis.starts import probes_frame, starts_frame, telemetry_frame
from dayzero.analysis.swept import effects_frame, swept_frame, with_swept
from dayzero.judging.fidelity import StoredFidelity
from dayzero.judging.slots import Slots
from dayzero.prediction.evidence import model_of
from dayzero.prediction.model import StepModel
from dayzero.rules.comparison import compare_deployments
from dayzero.wording import count, listing

_FRAMES = """\
  .findings .rounds .summary .matrix .comparisons .check_results .attempts .starts
  .requests(deployment, case) .telemetry(deployment) .predict(deployment, ...), and more in docs/python.md"""


class Study(StudyResults):
    """Each frame is built when it is first asked for. Only `attempts` has unaccepted rounds."""

    # docs/python.md says what a row of each of these frames is.
    acceptance = cached_property(by_position)
    accuracy_comparisons = cached_property(accuracy_comparisons_frame)
    attempts = cached_property(attempts_frame)
    check_results = cached_property(check_results_frame)
    doubts = cached_property(rounds.doubts_frame)
    effects = cached_property(effects_frame)
    environment = cached_property(environment_frame)
    fidelity = cached_property(fidelity_frame)
    fidelity_positions = cached_property(positions_frame)
    headroom = cached_property(headroom_frame)
    length_curves = cached_property(length_curves_frame)
    load_changes = cached_property(load_changes_frame)
    lone_requests = cached_property(lone_requests_frame)
    models = cached_property(models_frame)
    parts = cached_property(rounds.parts_frame)
    probes = cached_property(probes_frame)
    settings = cached_property(settings_frame)
    starts = cached_property(starts_frame)
    steps = cached_property(rounds.steps_frame)
    swept = cached_property(swept_frame)
    time_spent = cached_property(time_spent_frame)
    tool_call_rates = cached_property(tool_calls.rates_frame)
    tool_call_requests = cached_property(tool_calls.requests_frame)
    windows = cached_property(rounds.windows_frame)

    checks = cached_property(judged_checks)
    recommendation = cached_property(recommend)
    judged_values = cached_property(judged_values_frame)

    families = families
    telemetry = telemetry_frame
    values = values_frame

    @cached_property
    def stored_fidelity(self) -> StoredFidelity:
        return StoredFidelity(self.records, self.manifest.deployments)

    @cached_property
    def findings(self) -> pd.DataFrame:
        """A row for each finding and caveat, the most severe first, with its `text` and its `values`."""
        from dayzero.findings.registry import findings_frame  # findings are made of the other frames

        return findings_frame(self)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each accepted round: its names, workload, swept values and start, and its metrics."""
        return with_swept(rounds.rounds_frame(self), self.swept, before="workload")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each metric of each case on each deployment: the median and the range of its rounds."""
        return with_swept(rounds.summary_frame(self), self.swept)

    @cached_property
    def matrix(self) -> pd.DataFrame:
        """A row for each planned case on each deployment, with the median of each metric.

        Cases that may be compared share a `label`. Those that send the same requests under different loads
        share a `family_title`, and `load` is their arrival rate or else their concurrency.
        """
        return with_swept(rounds.matrix_frame(self), self.swept, before="family_title")

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """A row for each deployment: its `outcome` under the goal, and the rate that it kept.

        Unless it was measured `in_full`, that rate is from its screening.
        """
        from dayzero.findings.recommendation_reasons import reasons  # which needs this module

        why = reasons(self.recommendation) if self.recommendation else {}
        return with_swept(candidates_frame(self.recommendation, why), self.swept, before="outcome")

    @cached_property
    def goal_loads(self) -> pd.DataFrame:
        """A row for each measured load of the goal's case on each deployment, and whether it was `kept`."""
        return with_swept(loads_frame(self.recommendation), self.swept)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each pair of deployments, case and metric: the ratio, its interval and the verdict."""
        return compare_deployments(self.judged_values, self.names, self.margin)

    @cached_property
    def tool_call_failures(self) -> pd.DataFrame:
        """A row for each cause and blame on each deployment, with one request as a `curl` command."""
        return tool_calls.failures_frame(self.tool_call_requests)

    def requests(self, deployment: str, case: str) -> pd.DataFrame:
        """A row for each measured request of a case. One that failed has an `error` and no latencies."""
        return rounds.requests_frame(self.case(deployment, case))

    def requests_of(self, cases: pd.DataFrame) -> pd.DataFrame:
        """The successful requests of these rows of `matrix`, with their `deployment` and `case`."""
        parts = [
            self.requests(deployment, case).assign(deployment=deployment, case=case)
            for deployment, case in cases[["deployment", "case"]].itertuples(index=False)
        ]
        requests = pd.concat([part for part in parts if not part.empty] or parts, ignore_index=True)
        return requests[requests["error"].isna()]

    def predict(self, deployment: str, **question: object) -> "pd.Series[float]":
        """Predict a load: `input_tokens` and `output_tokens`, at a `concurrency` or a `rate`, for so many
        `requests`. With `ttft_ms`, `tpot_ms` or `e2el_ms` in place of a load, predict the capacity.

        Each metric has its `<metric>_error`. Without a sound answer, it raises an error that says why.
        """
        found = Question.of(**question).put_to(self.step_model(deployment))
        errors = {f"{name}_error": found.errors[name] for name in found.metrics}
        return pd.Series(found.metrics | errors, name=deployment, dtype=float)

    @cached_property
    def step_model(self) -> Callable[[str], StepModel]:
        """Gives the model of a deployment, which is fitted once."""
        return cache(lambda name: model_of(Slots(self.records, self.deployment(name).plan)))

    def __repr__(self) -> str:
        valid = sum(len(case.accepted) for case in self.cases)
        planned = sum(len(case.rounds) for case in self.cases)
        results = sum(map(len, self.checks.values()))
        return "\n".join(
            [
                f"Study {self.manifest.study}",
                f"  deployments: {listing(self.names, 4)}",
                f"  cases: {listing((case.name for case in self.cases), 4) or 'none'}",
                f"  {valid:,} of {count(planned, 'round')} valid, {count(results, 'check result')}",
                _FRAMES,
            ]
        )
