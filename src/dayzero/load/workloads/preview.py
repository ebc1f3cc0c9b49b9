"""What a round of a case would send, worked out without a server."""

import numpy as np

from dayzero.engines.endpoint import Endpoint
from dayzero.load.workloads.amounts import sessions_of_round
from dayzero.load.workloads.base import LEAST_ROOM_FOR_OUTPUT, Workload
from dayzero.load.workloads.choice import workload_class
from dayzero.load.workloads.prompts import PromptGenerator, kinds_of
from dayzero.records.timings import Expected
from dayzero.study.cases import Case
from dayzero.traffic.traces import Requests, read_trace

MOST_PREVIEWED = 10_000


class Preview:
    """The figures of one round, or of a search's shortest step. None includes a chat template's tokens."""

    def __init__(self, workload: Workload) -> None:
        self.workload, case = workload, workload.case
        self.dropped = 0
        """The requests that would not fit the workload's `max_context`."""
        self.is_partial = False
        """Whether these figures are only of the first MOST_PREVIEWED requests."""
        expected: list[Expected] = []
        due_s = []
        for session in sessions_of_round(workload):
            if len(expected) >= MOST_PREVIEWED:
                self.is_partial = True
                break
            expected += [request.expected for request in session.requests]
            self.dropped += session.dropped
            if session.requests:
                due_s.append(session.due_s or 0)
        self.due_s = np.array(due_s)
        """For each session."""
        self.input_tokens = np.array([each.input_tokens or 0 for each in expected])
        self.output_tokens = np.array([each.output_tokens or 0 for each in expected])
        """For each request. In both, 0 stands for a length that is not known beforehand."""
        is_known = all(None not in (each.input_tokens, each.cached_tokens) for each in expected)
        ideal, total = sum(each.cached_tokens or 0 for each in expected), int(self.input_tokens.sum())
        self.ideal_cached_ratio = ideal / total if is_known and total else None
        self.hits_are_partial = False
        """Whether the ideal hits, alone, are only of the first requests."""
        if case.trace and self.is_partial and not (case.slo or case.duration):
            self._complete_from(read_trace(case.trace), case.requests)

    def _complete_from(self, rows: Requests, count: int | None) -> None:
        """A trace's columns tell the rest, without planning each request."""
        inputs, outputs = rows.input_tokens[:count], rows.output_tokens[:count]
        fits = inputs + np.maximum(outputs, LEAST_ROOM_FOR_OUTPUT) <= (self.workload.max_context or np.inf)
        if inputs.all() and fits.any():
            self.input_tokens, self.output_tokens = inputs[fits], outputs[fits]
            self.due_s, self.dropped = rows.times[:count][fits], int((~fits).sum())
            self.is_partial, self.hits_are_partial = False, True

    @property
    def requests(self) -> int:
        return len(self.input_tokens)

    @property
    def duration_s(self) -> float | None:
        """From the first arrival to the last. None where the server's speed decides it."""
        case = self.workload.case
        if case.speed:
            return float(np.ptp(self.due_s)) / case.speed
        return case.duration or ((self.requests - 1) / case.rate if case.rate else None)


def preview(
    case: Case, *, context: int | None = None, tokenizer: str | None = None, seed: int = 0
) -> Preview:
    """Work out what a round would send. A data set or trace must be local.

    `context` is the deployment's, for a case without `max_context`.
    """
    generator = PromptGenerator(seed, case.name, 1, case.request_count + 1, tokenizer)
    kinds, limit = kinds_of(case, Endpoint(""), "auto"), case.max_context or context
    return Preview(workload_class(case)(case, kinds, generator, seed, limit, with_prompts=False))
