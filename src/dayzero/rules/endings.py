"""How the requests of a batch ended, with those that ended alike counted together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dayzero.metrics.requests import Requests
from dayzero.records.notes import Note, note
from dayzero.records.timings import NOT_SENT, Expected, Header, Request
from dayzero.rules.doubts import Signs
from dayzero.rules.hits import HitTotals

_MAX_CAUSES_SHOWN = 3


class Ending(NamedTuple):
    kind: str
    error: str
    status: int
    finish: str
    resent: bool
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    expected: Expected | None = None
    as_expected: bool = False
    """Where lengths vary, this replaces token counts that were right, to keep distinct endings few."""

    @classmethod
    def of(cls, request: Request, *, uniform: bool) -> "Ending":
        outcome = request.kind, request.error, request.status, request.finish, request.resent
        if not uniform and (request.error or _needs_no_further_check(request)):
            return cls(*outcome, None, None, None, as_expected=not request.error)
        tokens = request.input_tokens, request.output_tokens, request.cached_tokens
        return cls(*outcome, *tokens, request.expected)

    @property
    def failed(self) -> bool:
        return self.error not in ("", NOT_SENT)


@dataclass
class Endings:
    header: Header = field(default_factory=Header)
    counts: Counter[Ending] = field(default_factory=Counter)
    late_us: int = 0
    busy_us: int = 0
    longest_us: int = 0
    last_sent_us: int = 0
    """This and `last_due_us` count only first turns, because later turns are not in the schedule."""
    last_due_us: int | None = None
    sessions: int = 0
    reports_hits: bool = False
    hits: HitTotals = field(default_factory=HitTotals)
    signs: Signs = field(default_factory=Signs)
    requests: Requests = field(default_factory=lambda: Requests(chunks=False))
    """Collected only for an open loop."""

    @classmethod
    def of(cls, header: Header, requests: Iterable[Request]) -> "Endings":
        endings = cls(header, signs=Signs(header.preparation.definitions if header.preparation else 1))
        for request in requests:
            endings.counts[Ending.of(request, uniform=endings.header.uniform)] += 1
            endings.reports_hits |= request.cached_tokens is not None
            endings.hits.add(request)
            endings.signs.add(request)
            if endings.header.rate:
                endings.requests.add(request)
            endings.late_us += request.late_us
            endings.busy_us += request.end_us - request.start_us
            endings.longest_us = max(endings.longest_us, request.end_us - request.start_us)
            if request.turn == 1:
                endings.sessions += 1
                endings.last_sent_us = max(endings.last_sent_us, request.sent_us or 0)
                if request.due_us is not None:
                    endings.last_due_us = max(endings.last_due_us or 0, request.due_us)
        return endings

    @property
    def good(self) -> Counter[Ending]:
        return among(self.counts, lambda ending: not ending.error)

    @property
    def failed(self) -> Counter[Ending]:
        return among(self.counts, lambda ending: ending.failed)

    def failures(self, code: str) -> list[Note]:
        """Make a note with this code for each of the commonest causes, and one for all the others."""
        causes: Counter[str] = Counter()
        for ending, times in self.failed.items():
            causes[ending.error] += times
        shown = causes.most_common(_MAX_CAUSES_SHOWN)
        notes = [note(code, failed=times, total=self.counts.total(), said=cause) for cause, times in shown]
        if rest := causes.total() - sum(times for _, times in shown):
            notes.append(replace(note("other_failures", failed=rest), severity=notes[0].severity))
        return notes


def has_right_input(input_tokens: int | None, expected: Expected) -> bool:
    return expected.input_tokens in (None, input_tokens)


def has_right_output(output_tokens: int | None, expected: Expected) -> bool:
    if not expected.ends_by_itself:
        return output_tokens == expected.output_tokens
    return 1 <= (output_tokens or 0) <= (expected.output_tokens or math.inf)


def _needs_no_further_check(request: Request) -> bool:
    """Whether its token counts are right, and its cache hits are checked only as part of a total.

    The hits of requests with media are checked one by one.
    """
    expected = request.expected
    return (
        expected is not None
        and expected.cached_tokens is not None
        and request.input_tokens is not None
        and has_right_input(request.input_tokens, expected)
        and has_right_output(request.output_tokens, expected)
    )


def among(counts: Counter[Ending], test: Callable[[Ending], bool]) -> Counter[Ending]:
    return Counter({ending: times for ending, times in counts.items() if test(ending)})
