"""Compares the cache hits of a batch with the ideal hits."""

from collections.abc import Mapping

from dayzero.metrics.round import PAGE_TOKENS
from dayzero.records.rounds import Metrics
from dayzero.records.timings import Header, Request
from dayzero.study.cases import Validity
from dayzero.study.kinds import Kind

USUAL_MAX_CACHED = Validity().max_cached
_ORDINARY_HITS = 2  # BOS, and a first token that two prompts share by chance
_CHANCE_HITS = 4  # the same, where prompts are not made to differ
_MEDIA_TEMPLATE_TOKENS = 32  # the fewest cached tokens allowed for the chat template ahead of media
_NOTABLE_SHORTFALL = 0.1  # of the ideal hits
_LEAST_SHORTFALL = 0.01  # of the prompt tokens


class Hits:
    """Sums up the hits of a batch, and those that its prompts allow."""

    def __init__(self, header: Header, kinds: Mapping[str, Kind]) -> None:
        self._header, self._kinds = header, kinds
        self._shared = {name: kind.shared_tokens for name, kind in kinds.items()}
        self._input_tokens = self._allowed = self.ideal = 0
        self._excesses: set[tuple[int, int]] = set()
        """For each request with more hits than its own prompt allows: how many, and its unshared tokens."""
        self.reported: int | None = None
        self.unstated = 0
        """The replies that could have had hits, and do not say."""

    def add(self, request: Request, *, has_right_counts: bool) -> None:
        expected, tokens, is_uniform = request.expected, request.input_tokens or 0, self._header.uniform
        ideal = expected.cached_tokens if expected else None
        if request.error:  # it may have filled the cache for a request that was planned before it
            self._allowed += ideal if ideal and request.sent_us is not None and not is_uniform else 0
            return
        self._input_tokens += tokens
        if request.cached_tokens is not None:
            self.reported = (self.reported or 0) + request.cached_tokens
        elif (ideal or 0) > PAGE_TOKENS:
            self.unstated += 1
        own = self._own_hits(request, ideal or 0)
        if is_uniform:
            self.ideal += self._shared[request.kind]
            self._allowed += own + _ORDINARY_HITS
        elif expected and ideal is not None:
            self.ideal += min(ideal, tokens)
            self._allowed += min(ideal, tokens) + expected.cached_tolerance + _CHANCE_HITS
            if has_right_counts:
                return  # only the totals count, because either of two requests with one prefix may be first
        else:
            self._allowed += tokens
        if (excess := (request.cached_tokens or 0) - own) > _ORDINARY_HITS:
            self._excesses.add((excess, tokens - own))

    def _own_hits(self, request: Request, ideal: int) -> int:
        kind = self._kinds[request.kind]
        if not kind.shape.media:
            return max(ideal, self._shared[kind.name] + kind.added_tokens)
        template = max(kind.added_tokens, _MEDIA_TEMPLATE_TOKENS)
        return template if kind.shape.media.fresh else request.input_tokens or 0

    def are_unexpected(self, max_cached: float) -> bool:
        """Whether prompts were cached beyond their shared prefix and template, by over this share."""
        counted, total = self._header.counted_cached or 0, self._input_tokens
        if max_cached == 1:
            return False
        if any(excess > max_cached * unshared for excess, unshared in self._excesses):
            return True
        if not self._header.uniform:
            hits = counted if self.reported is None else self.reported
            share = max_cached if max_cached > USUAL_MAX_CACHED else 0
            return bool(total) and hits > self._allowed + share * (total - self.ideal)
        if not total or self.reported is not None:
            return False
        # Only their sum is known. Prompts differ from their first token on, so a hit means that a whole one
        # was seen before. The limit for the sum is reached when one prompt in ten is over the limit for one.
        return counted - self._allowed > max_cached / 10 * max(0, total - self._allowed)


def is_below_ideal(metrics: Metrics, ideal_ratio: float) -> bool:
    """Whether a round's hits fall short by more than the pages of a cache explain."""
    cached_ratio, tokens, requests = map(metrics.get, ("cached_ratio", "total_input_tokens", "completed"))
    if cached_ratio is None or not tokens or not requests:
        return False
    shortfall = ideal_ratio - cached_ratio
    most_tokens_short = metrics.get("max_cached_shortfall") or shortfall * tokens / requests
    is_notable = shortfall > max(_NOTABLE_SHORTFALL * ideal_ratio, _LEAST_SHORTFALL)
    return is_notable and most_tokens_short > PAGE_TOKENS
