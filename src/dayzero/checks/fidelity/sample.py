"""Scores one sample of the texts, in each of the ways that records/scores.py lists."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice

from dayzero.checks.fidelity.client import FEWEST_LISTED, Client, Continuation, digest_of, new_cache_key
from dayzero.checks.fidelity.passages import Passage, Passages
from dayzero.checks.verdicts import CannotCheck, Skip
from dayzero.engines.endpoint import NotOffered
from dayzero.load import cache
from dayzero.records.scores import Position
from dayzero.study.fidelity import Fidelity

MULTIPLES = ((1,), (7, 3, 1), (15, 7, 3, 1))
"""The multiples of `long_tokens` to try in the first sample, in the second, and in later ones. Each is just
under a power of two, so that with its passages it nearly fills a usual context."""
_MOST_TOKENS_FOR_OVERLAP = 128


@dataclass
class Sample:
    """Has a method for each of SERIES."""

    number: int
    client: Client
    passages: Passages
    settings: Fidelity

    def given(self) -> list[Position]:
        passages = self.passages.short(self.number)
        return [position for passage in passages for position in self.client.score([passage])]

    def long(self) -> list[Position]:
        """Score at the greatest of this sample's lengths that the server is known to hold."""
        for multiple in MULTIPLES[min(self.number, 2)]:
            passages = self.passages.long(self.number, self.settings.long_tokens * multiple)
            if len(passages[-1].tokens) < (self.client.endpoint.context or 0):
                break
        return self.client.score(passages)

    def plain(self) -> list[Position]:
        return self.client.score(self.passages.after_other_text(self.number)[0])

    def swapped(self) -> list[Position]:
        """Each position is filed under its context without the swap, so that it pairs with `plain`."""
        plain, swapped = self.passages.after_other_text(self.number)
        return [
            position.model_copy(update={"context": digest_of(plain[-1].tokens[: position.depth])})
            for position in self.client.score(swapped)
        ]

    @cached_property
    def _alone(self) -> list[Continuation]:
        continuations = [
            self.client.generate(passage, self.settings.new_tokens)
            for passage in self.passages.short(self.number)
        ]
        listed = sum(len(continuation.positions) for continuation in continuations)
        if listed < len(continuations) * self.settings.new_tokens / 2:
            raise Skip("it lists log-probabilities for under half of the tokens that it is to generate")
        return continuations

    def generated(self) -> list[Position]:
        return _positions(self._alone)

    def prefilled(self) -> list[Position]:
        """Score the generated tokens as a prompt, without the first, which came from the prefill itself."""
        decoded = [
            replace(continuation.passage, start=continuation.passage.start + 1)
            for continuation in self._alone
        ]
        return [
            position
            for passage in decoded
            if passage.start < len(passage.tokens)
            for position in self.client.score_by_prefill(passage)
        ]

    def drafted(self) -> list[Position]:
        """Only the chosen tokens matter here. Lookups draft from the list, and draft models from any text."""
        prompts = [self.passages.numbered_lines(self.number)]
        if self.number:
            prompts += self.passages.short(self.number)[:2]
        client = replace(self.client, top=FEWEST_LISTED)
        return _positions([client.generate(prompt, 4 * self.settings.new_tokens) for prompt in prompts])

    def under_load(self) -> list[Position]:
        passages = [continuation.passage for continuation in self._alone]
        sent = islice(cycle(passages), max(self.settings.concurrency, len(passages)))
        # Many requests take a while to send, so the first must go on generating until the last has begun.
        count = max(self.settings.new_tokens, min(self.settings.concurrency, _MOST_TOKENS_FOR_OVERLAP))
        with ThreadPoolExecutor(self.settings.concurrency) as pool:
            try:
                continuations = list(pool.map(partial(self.client.generate, count=count), sent))
            except (Skip, NotOffered) as refusal:
                raise CannotCheck(
                    f"it served these requests one by one, but not at once: {refusal}"
                ) from None
        return [
            position
            for continuation in continuations
            for position in continuation.positions[: self.settings.new_tokens]
        ]

    @cached_property
    def _cold_runs(self) -> list[tuple[str, Continuation]]:
        """The cold continuations, each with the key of the cache that it has filled."""
        runs = []
        for passage in self.passages.cacheable(self.number):
            key = new_cache_key()
            continuation = self._continue_counting_hits(passage, key, cold=True)
            if _is_hit(continuation):
                raise Skip("it served a request from its cache that was to be cold")
            runs.append((key, continuation))
        return runs

    def cold(self) -> list[Position]:
        return _positions([continuation for _, continuation in self._cold_runs])

    def hit(self) -> list[Position]:
        hits = []
        for key, cold in self._cold_runs:
            if not cold.positions:
                continue
            warm = self._continue_counting_hits(cold.passage, key, cold=False)
            if not _is_hit(warm):  # the other prompts may have pushed this one out of a small cache
                warm = self._continue_counting_hits(cold.passage, key, cold=False)
            if warm.cached_tokens is None:
                raise Skip("neither its replies nor its metrics show whether a request hit the prefix cache")
            if not _is_hit(warm):
                raise Skip(
                    f"a repeated prompt of {cold.passage.start} tokens did not hit the prefix cache; "
                    "it is off, or its blocks are larger (then raise fidelity.long_tokens)"
                )
            hits.append(warm)
        return _positions(hits)

    def _continue_counting_hits(self, passage: Passage, key: str, cold: bool) -> Continuation:
        before = cache.counters(self.client.endpoint)
        continuation = self.client.generate(passage, self.settings.new_tokens, key, cold)
        if continuation.cached_tokens is not None:
            return continuation
        return replace(
            continuation,
            cached_tokens=cache.hits(before, cache.counters(self.client.endpoint), passage.start),
        )


def _is_hit(continuation: Continuation) -> bool:
    """Whether half of the prompt was cached. A few cached tokens, such as a BOS, are no hit."""
    return (continuation.cached_tokens or 0) >= continuation.passage.start / 2


def _positions(continuations: Sequence[Continuation]) -> list[Position]:
    return [position for continuation in continuations for position in continuation.positions]
