"""Everything before the measured requests: sizing text, settling on a form of prompt, and warming up."""

import secrets
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

from dayzero.load import cache, gate
from dayzero.load.driver import Client, Outcome
from dayzero.load.endings import Endings
from dayzero.load.gate import Verdict
from dayzero.load.prompts import Author, Batch, Kind
from dayzero.records import timings
from dayzero.records.rounds import WarmupAnswer
from dayzero.records.timings import Header, Writer
from dayzero.redaction import mask_values
from dayzero.study.cases import Case, Validity

_SIZING_TOKENS = 16
_REFUSED = (400, 415, 422)
_NOUN = "warm-up requests"


def warmups_of(case: Case) -> int:
    if case.warmups is not None:
        return case.warmups
    return 1 if case.kind == "media" else max(case.concurrency or 1, len(case.mix))


@dataclass
class Warmup:
    """Changes `kinds` and `author` to what it learns of the server."""

    client: Client
    case: Case
    folder: Path
    validity: Validity
    kinds: dict[str, Kind]
    author: Author
    ids_optional: bool
    verdict: Verdict = field(default_factory=Verdict)
    answers: list[WarmupAnswer] = field(default_factory=list)
    longest_s: float = 0
    reports_hits: bool = False
    _files: int = 0

    def forget_cache(self) -> None:
        """For a server that may have seen these prompts. No reset reaches its cache of processed media."""
        if any(kind.shape.media for kind in self.kinds.values()) or not cache.reset(self.client.endpoint):
            self._reseed("the server may have cached the usual prompts")

    def run(self) -> bool:
        """False when there is no point in measuring."""
        if not self._size_texts():
            return False
        endings = self._warm()
        with_ids = [each for each in endings.counts if self.kinds[each.kind].form == "ids"]
        if self.ids_optional and with_ids and all(each.status in _REFUSED for each in with_ids):
            return self._try_text(with_ids[0].error, endings)
        if not endings.failed and gate.wrongly_cached(endings.good, self.kinds, self.validity):
            self._reseed("the warm-up found the usual prompts in the server's cache")
            endings = self._warm()
        self.verdict.problems += endings.failures(_NOUN)
        if self.case.kind in ("soak", "slo"):  # too long to run once it is known to be invalid
            self.verdict.problems += gate.token_counts(endings.good, self.kinds)
            return not self.verdict.problems
        return not endings.failed or bool(endings.good and not endings.header.given_up)

    def _try_text(self, refusal: str, endings: Endings) -> bool:
        self.ids_optional = False
        for name, kind in self.kinds.items():
            self.kinds[name] = replace(kind, form="text") if kind.form == "ids" else kind
        if self.run():
            self.verdict.caveats.append(f"the prompts are text, as the server refused token ids ({refusal})")
            return True
        self.verdict.problems = list(dict.fromkeys([*endings.failures(_NOUN), *self.verdict.problems]))
        return False

    def _reseed(self, reason: str) -> None:
        self.author = replace(self.author, seed=secrets.randbits(31))
        self.verdict.caveats.append(f"{reason}, so this round's come from a fresh seed")

    def _size_texts(self) -> bool:
        """Ask the server how many tokens it adds to a text, so that the whole has the case's length."""
        for name, kind in self.kinds.items():
            if kind.form != "text":
                continue
            short = kind.shape.model_copy(update={"input_tokens": _SIZING_TOKENS, "shared_prefix": 0})
            limits = {key: 1 for key in ("max_tokens", "max_completion_tokens") if key in kind.fields}
            endings = self._send([Kind(name, short, "text", kind.fields | limits)], self.author.per_round - 1)
            (reply,) = endings.counts
            if reply.input_tokens is None and reply.error:
                self.verdict.problems += endings.failures(_NOUN)
                return False
            sized = replace(kind, added_tokens=max(0, (reply.input_tokens or 0) - _SIZING_TOKENS))
            if sized.own_tokens < 1:
                self.verdict.problems.append(
                    f"the server adds {sized.added_tokens} tokens to a prompt; raise input_tokens above that"
                )
                return False
            self.kinds[name] = sized
        return True

    def _warm(self) -> Endings:
        count = warmups_of(self.case)
        kinds = list(islice(cycle(self.kinds.values()), count))
        return self._send(kinds, self.author.per_round - 1 - count) if count else Endings()

    def _send(self, kinds: Sequence[Kind], first: int) -> Endings:
        self._files += 1
        writer = Writer(self.folder / f"warmup{self._files}{timings.SUFFIX}")
        outcome = Outcome()
        with closing(Batch(self.author, kinds, first, self.folder, judged=True)) as batch:
            try:
                outcome = self.client.send(batch, writer, self.case.concurrency)
            finally:
                writer.close(Header(started_at=outcome.started_at, given_up=outcome.given_up))
        key = [self.client.endpoint.api_key or ""]
        self.answers = [
            WarmupAnswer(answer=mask_values(answer, key), right=batch.judges[index](answer))
            for index, answer in sorted(outcome.answers.items())
        ]
        endings = Endings.read(writer.path)
        self.longest_s = endings.longest_us / 1e6
        self.reports_hits = any(each.cached_tokens is not None for each in endings.counts)
        return endings
