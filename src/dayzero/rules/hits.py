"""Compares the cache hits of a batch with the ideal hits."""

from dataclasses import dataclass

from dayzero.metrics.round import PAGE_TOKENS
from dayzero.records.rounds import Metrics
from dayzero.records.timings import Request

_CHANCE_HITS = 4  # for each request: BOS, and first tokens that two prompts share by chance
_NOTABLE_SHORTFALL = 0.1  # of the ideal hits
_LEAST_SHORTFALL = 0.01  # of the prompt tokens


@dataclass
class HitTotals:
    """Sums up hits. Only totals are compared, because either of two requests with one prefix may be first."""

    input_tokens: int = 0
    ideal: int = 0
    tolerance: int = 0
    reported: int | None = None
    unstated: int = 0
    """The replies that could have had hits, and do not say."""

    def add(self, request: Request) -> None:
        expected, input_tokens = request.expected, request.input_tokens or 0
        if not expected or request.sent_us is None:
            return
        if request.error:  # it may have filled the cache for a request that was planned before it
            self.tolerance += expected.cached_tokens or 0
            return
        self.input_tokens += input_tokens
        if expected.cached_tokens is None:
            self.tolerance += input_tokens
        else:
            self.ideal += min(expected.cached_tokens, input_tokens)
            self.tolerance += expected.cached_tolerance + _CHANCE_HITS
        if request.cached_tokens is not None:
            self.reported = (self.reported or 0) + request.cached_tokens
        elif (expected.cached_tokens or 0) > PAGE_TOKENS:
            self.unstated += 1

    def exceed_ideal(self, counted: int | None, allowed_share: float) -> bool:
        """Whether the hits exceed the ideal by over this share of the other tokens.

        `counted` are the hits by the server's counters, for a server whose replies do not state them.
        """
        hits = counted if self.reported is None else self.reported
        allowed = self.ideal + self.tolerance + allowed_share * (self.input_tokens - self.ideal)
        return bool(self.input_tokens) and (hits or 0) > allowed


def is_below_ideal(metrics: Metrics, ideal_ratio: float) -> bool:
    """Whether a round's hits fall short by more than the pages of a cache explain."""
    cached_ratio, tokens, requests = map(metrics.get, ("cached_ratio", "total_input_tokens", "completed"))
    if cached_ratio is None or not tokens or not requests:
        return False
    shortfall = ideal_ratio - cached_ratio
    most_tokens_short = metrics.get("max_cached_shortfall") or shortfall * tokens / requests
    is_notable = shortfall > max(_NOTABLE_SHORTFALL * ideal_ratio, _LEAST_SHORTFALL)
    return is_notable and most_tokens_short > PAGE_TOKENS
