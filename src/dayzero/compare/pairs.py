"""Sets one deployment of the baseline against one of the candidate, and finds what can be compared."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import pandas as pd

from dayzero.analysis.circumstances import circumstances
from dayzero.analysis.headline import judged, measured
from dayzero.analysis.results import CaseResults
from dayzero.analysis.study import Study
from dayzero.compare.sides import Side
from dayzero.findings.circumstances import other_explanations
from dayzero.findings.diagnosis import frozen_figures
from dayzero.importers.columns import WHOLE_NUMBERS
from dayzero.records.catalogue import metric
from dayzero.records.fidelity_codes import is_unresolved
from dayzero.records.manifest import PlannedFidelity
from dayzero.rules.fidelity import Reference, Verdict, judge, obstacle_of
from dayzero.rules.work import does_less_work, reply_tokens
from dayzero.study.fidelity import AGAINST_REFERENCE, GROUP
from dayzero.wording import count, listing


class Gap(NamedTuple):
    """Something that the baseline has and the candidate lacks. Each fails the comparison."""

    code: str
    text: str


class Pair:
    """The deployment `old` of the baseline against `new` of the candidate."""

    def __init__(self, baseline: Side, candidate: Side, old: str, new: str) -> None:
        self.baseline, self.candidate, self.old, self.new = baseline, candidate, old, new
        self.name = old if old == new else f"{old} → {new}"
        self._roles = ("baseline", baseline, old), ("candidate", candidate, new)
        self.metrics: list[tuple[str, str]] = []
        """Each case and metric that can be compared."""
        self.environment: dict[str, tuple[str, str]] = {}
        self.gaps: list[Gap] = []
        self.notes: list[str] = []
        self.fidelity: list[Verdict] = []
        """A verdict that is neither a pass nor unresolved is also a gap."""
        self.frozen: dict[tuple[str, str], list[str]] = {}
        """By case and metric, the sides on which a freeze sets the figure. More starts would not help."""

    def match(self, patterns: Sequence[str], metrics: Sequence[str]) -> None:
        """Fill in the pair, for the cases that match a pattern. Without `metrics`, the defaults are used."""
        if self.new not in (names := self.candidate.study.names):
            text = f"the candidate has only {listing(names)}; choose with --pair {self.old}=NAME"
            self._gap("missing_deployment", text)
            return
        self._match_cases(patterns, metrics)
        self._match_scores(require_all="*" in patterns)
        self._match_checks(require_all="*" in patterns)
        self._match_circumstances()

    def values(self) -> Iterator[pd.DataFrame]:
        """The value of each round in the cells that can be compared, for each side."""
        wanted = pd.DataFrame(self.metrics, columns=["case", "metric"])
        for role, side, name in self._roles:
            rows = side.study.matrix[side.study.matrix["deployment"] == name]
            values = side.study.values(rows, list(wanted["metric"].unique()))
            # The label keeps a pair's cells apart from those of other pairs.
            yield wanted.merge(values).assign(deployment=f"{role} of {self.name}", label=self.name)

    def _gap(self, code: str, text: str) -> None:
        self.gaps.append(Gap(code, text))

    def _match_cases(self, patterns: Sequence[str], metrics: Sequence[str]) -> None:
        remaining = {case.name: case for case in self.candidate.study.deployment(self.new).cases}
        unknown_loads: dict[str, list[str]] = {}
        for old in self.baseline.study.deployment(self.old).cases:
            case, new = old.name, remaining.pop(old.name, None)
            if not any(fnmatchcase(case, pattern) for pattern in patterns):
                continue
            if missing := old.plan.rounds - len(old.accepted):
                self.notes.append(f"{case}: the baseline lacks {count(missing, 'valid round')}")
            if new is None or not new.accepted:
                if old.accepted or new:
                    self._gap("missing_case", f"{case}: the candidate has no valid round of it")
                continue
            if differing := old.sent.differences(new.sent):
                self._gap("other_load", f"{case}: not comparable; the two differ in {listing(differing)}")
                continue
            if (unknown := old.sent.unknowns(new.sent)) or not (old.sent.values or new.sent.values):
                unknown_loads.setdefault(listing(unknown) or "the lengths and the load", []).append(case)
            self._match_rounds(old, new)
            rows = (side.rows.get_group((name, case)) for _, side, name in self._roles)
            for key in dict.fromkeys(metrics or _default_metrics(*rows)):
                if key in old.stats and key in new.stats:
                    self.metrics.append((case, key))
                elif key in old.stats:
                    self._gap("missing_metric", f"{case}: the candidate has no {key}")
        for what, names in unknown_loads.items():
            self.notes.append(f"{listing(names)}: the load is unknown in part, and may differ ({what})")
        if remaining:
            self.notes.append(f"only in the candidate: {listing(remaining)}")

    def _match_rounds(self, old: CaseResults, new: CaseResults) -> None:
        """Find the gaps in a case that both sides measured under the same load."""
        if old.plan.requests and new.plan.requests and old.plan.requests != new.plan.requests:
            self.notes.append(f"{old.name}: {old.plan.requests} requests a round against {new.plan.requests}")
        if _is_same_measurement(old, new):
            text = "both sides hold the same measurement; measure the candidate again, in an empty results/"
            self._gap("same_measurement", f"{old.name}: {text}")
        if missing := new.plan.rounds - len(new.accepted):
            self._gap("missing_rounds", f"{old.name}: the candidate lacks {count(missing, 'valid round')}")
        if not new.plan.traits.draws_reply_lengths and (way := does_less_work(new.medians, old.medians)):
            before, after = reply_tokens(old.medians), reply_tokens(new.medians)
            shorter = f"its replies have {after:,.0f} tokens, and not {before:,.0f}"
            how = shorter if way == "shorter_replies" else "it left out requests as too long"
            self._gap(way, f"{old.name}: the candidate does less work: {how}")
        # A doubt about some metrics only leaves those undecided.
        doubts = {doubt.code: doubt for one in new.accepted for doubt in one.doubts if doubt.covers("*")}
        for code, doubt in doubts.items():
            if not any(record.has(code) for record in old.accepted):
                self._gap(code, f"{old.name}: all figures of the candidate are in doubt: {doubt.text}")

    def _match_scores(self, *, require_all: bool) -> None:
        """Hold the candidate's scores to the baseline's, with the baseline's limits."""
        reference, scores = (side.study.stored_fidelity.scores(name) for _, side, name in self._roles)
        if reference and not scores and require_all:
            self._gap("missing_scores", f"{GROUP}: the baseline has scores, and the candidate has none")
        if not reference or not scores:
            return
        limits = self.baseline.study.deployment(self.old).plan.fidelity or PlannedFidelity()
        limits = limits.model_copy(update={"accept": None})  # that is for the baseline's own reference
        for verdict in judge(scores, Reference("the baseline", reference), limits):
            if verdict.code == "unresolved":
                self.fidelity.append(verdict)
            elif verdict.check in AGAINST_REFERENCE and not obstacle_of(verdict.check, reference):
                self.fidelity.append(verdict)
                if verdict.status != "pass":
                    prefix = "" if verdict.status == "fail" else "not comparable; "
                    self._gap(GROUP, f"{GROUP}.{verdict.check}: {prefix}{verdict.detail}")

    def _match_checks(self, *, require_all: bool) -> None:
        """Find the checks that only the baseline passes. One that was not run counts with `require_all`."""
        # The reference of a study skips these checks there. They were just judged against the baseline.
        scored = {f"{GROUP}.{verdict.check}" for verdict in self.fidelity}
        before, after = (_statuses(side.study, name) for _, side, name in self._roles)
        for check, old_status in before.items():
            status = after.get(check, "not run")
            if (status == "not run" and not require_all) or (status == "skipped" and check in scored):
                continue
            if old_status == "pass" and status not in ("pass", "unresolved"):
                self._gap("check", f"check {check} passed in the baseline; in the candidate: {status}")

    def _match_circumstances(self) -> None:
        before, after = self.baseline.facts[self.old], self.candidate.facts[self.new]
        for fact in before | after:
            if before.get(fact) != after.get(fact):
                self.environment[fact] = before.get(fact, ""), after.get(fact, "")
        conditions = []
        for role, side, name in self._roles:
            own = side.findings[side.findings["deployment"] == name]
            # Medians do not show these, such as failed requests, deaths and doubts.
            is_grave = own["severity"].isin(["problem", "doubt"])
            self.notes += [f"{role}: {text}" for text in own.loc[is_grave, "text"]]
            for _, case, figure in frozen_figures(own):
                self.frozen.setdefault((case, figure), []).append(f"the {role}")
            # Hosts are numbered within a study, so their numbers say nothing across two.
            conditions.append(replace(circumstances(side.study)[name], name=f"the {role}", hosts=frozenset()))
        self.notes += [f"this could explain a difference: {text}" for text in other_explanations(*conditions)]


def _default_metrics(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """Choose the metrics that the report judges, without energy and with the failures of a soak."""
    # The baseline counts twice, so that its statistic is chosen where the two share none.
    both = pd.concat([old, old, new])
    keys = [shown.key for shown in measured(old, *judged(both)) if shown.key != "joules_per_output_token"]
    if not keys or not measured(old, metric("output_throughput")):  # another tool's file may have few figures
        throughputs = measured(old, metric("output_throughput"), metric("request_throughput"))
        keys += [shown.key for shown in throughputs[:1]]
    return [*keys, "failure_ratio"]


def _is_same_measurement(old: CaseResults, new: CaseResults) -> bool:
    """Whether a round is on both sides. Without starts, as in a summary.csv, equal medians show that."""
    shared = old.stats.keys() & new.stats.keys()
    before, after = (
        {(record.start, *map(record.metrics.get, shared)) for record in case.accepted if record.start}
        for case in (old, new)
    )
    if before and after:
        return bool(before & after)
    medians = [(old.medians[key], new.medians[key]) for key in shared - WHOLE_NUMBERS]
    is_precise = any(round(median, 2) != median for median, _ in medians)  # short figures can agree by chance
    return is_precise and all(first == second for first, second in medians)


def _statuses(study: Study, deployment: str) -> dict[str, str]:
    return {
        f"{result.group}.{result.check}": "unresolved" if is_unresolved(result) else result.status
        for result in study.checks[deployment]
    }
