"""How the requests of a batch ended: their failures, their token counts, their hits and their streams."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from dayzero.metrics.requests import Requests
from dayzero.records.notes import Note, note
from dayzero.records.timings import Expected, Header, Request
from dayzero.rules.doubts import Signs
from dayzero.rules.hits import Hits
from dayzero.study.kinds import Kind

_MAX_CAUSES_SHOWN = 3


class Endings:
    """Reads the requests once, and keeps only what the gate and the warm-up ask about."""

    def __init__(self, header: Header, requests: Iterable[Request], kinds: Mapping[str, Kind]) -> None:
        self.header, self._kinds = header, kinds
        self.good, self._with_usage, self.right = Counter[str](), Counter[str](), Counter[str]()
        """By kind: the requests without an error, those of them with token counts, and with right ones."""
        self._miscounts: dict[tuple[str, str], Counter[tuple[str, int, int]]] = defaultdict(Counter)
        """By kind, and input or output: the note's code, the tokens counted, and those expected."""
        self.hits = Hits(header, kinds)
        self.signs = Signs(header.preparation.definitions if header.preparation else 1)
        self.resent = 0
        columns = Requests(chunks=False)
        for request in requests:
            columns.add(request)
            self.signs.add(request)
            self.resent += request.resent
            self.hits.add(request, has_right_counts=not request.error and self._check_counts(request))
        self.rows, self.failed = columns.rows(), columns.failed

    def _check_counts(self, request: Request) -> bool:
        kind, prompt, output = self._kinds[request.kind], request.input_tokens, request.output_tokens
        self.good[kind.name] += 1
        if prompt is None or output is None:
            return False
        self._with_usage[kind.name] += 1
        expected = request.expected or _expected_of(kind)
        limit = expected.output_tokens
        is_input_right = expected.input_tokens in (None, prompt)
        is_output_right = 1 <= output <= (limit or math.inf) if expected.ends_by_itself else output == limit
        if not is_input_right:
            code = "wrong_text_length" if kind.form == "text" else "wrong_input_length"
            self._miscounts[kind.name, "input"][code, prompt, expected.input_tokens or 0] += 1
        if not is_output_right:
            code = "replies_too_long"
            if output < (limit or 0):
                code = "replies_cut_by_context" if request.finish == "length" else "replies_ended_early"
            self._miscounts[kind.name, "output"][code, output, limit or 0] += 1
        self.right[kind.name] += is_input_right and is_output_right
        return is_input_right and is_output_right

    def wrong_counts(self) -> Iterator[Note]:
        """Yield a problem for each way in which the server's token counts are missing or wrong."""
        if missing := self.good.total() - self._with_usage.total():
            yield note("no_usage", missing=missing, total=self.good.total())
        for kind in self._kinds:
            for wrong in filter(None, (self._miscounts[kind, "input"], self._miscounts[kind, "output"])):
                codes, counted, expected = zip(*wrong, strict=True)
                ranges = {"counted": [min(counted), max(counted)], "expected": [min(expected), max(expected)]}
                yield note(codes[0], **ranges, wrong=wrong.total(), total=self._with_usage[kind], kind=kind)

    def failures(self, code: str) -> list[Note]:
        """Make a note with this code for each of the commonest causes, and one for all the others."""
        causes = Counter(failure.error for failure in self.failed.elements())
        shown = causes.most_common(_MAX_CAUSES_SHOWN)
        notes = [note(code, failed=times, total=len(self.rows), said=cause) for cause, times in shown]
        if rest := causes.total() - sum(times for _, times in shown):
            notes.append(replace(note("other_failures", failed=rest), severity=notes[0].severity))
        return notes


def _expected_of(kind: Kind) -> Expected:
    """Derive the counts for a request that stores none: one of an older round, or of `vllm bench serve`."""
    is_media = kind.form == "media"
    return Expected(None if is_media else kind.input_tokens, kind.output_tokens, ends_by_itself=is_media)
