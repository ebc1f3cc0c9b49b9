"""The KL divergence between two lists of top log-probabilities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from dayzero.records.scores import Position
from dayzero.wording import grouped

_LEAST_REST = 1e-6
"""Log-probabilities in single precision do not tell a smaller remainder from zero."""


def kl_divergence(expected: Position, found: Position) -> float:
    """A lower bound of KL(expected || found), in nats.

    Each token that both list is a bucket, and all other tokens share one. That alone would give zero for
    two lists with no token in common. So a token that only `expected` lists gets a bucket too, with the most
    that `found` can have given it, whenever that is less than its share of the rest.
    """
    listed = dict(zip(found.ids, map(math.exp, found.logprobs), strict=True))
    wanted = dict(zip(expected.ids, map(math.exp, expected.logprobs), strict=True))
    buckets = [(p, listed[token]) for token, p in wanted.items() if token in listed]
    rest_p = max(1 - math.fsum(p for p, _ in buckets), _LEAST_REST)
    rest_q = max(1 - math.fsum(q for _, q in buckets), _LEAST_REST)
    most = min(listed.values())
    for p in sorted((p for token, p in wanted.items() if token not in listed), reverse=True):
        if p * rest_q / rest_p <= most:
            break
        buckets.append((p, most))
        rest_p, rest_q = max(rest_p - p, _LEAST_REST), max(rest_q - most, _LEAST_REST)
    return max(0.0, math.fsum(p * math.log(p / q) for p, q in [*buckets, (rest_p, rest_q)]))


@dataclass(frozen=True)
class Pair:
    """One position, as two scorings saw it."""

    expected: Position
    found: Position

    @cached_property
    def kl(self) -> float:
        return kl_divergence(self.expected, self.found) if self.found.kl is None else self.found.kl

    @property
    def same_top(self) -> bool:
        return self.expected.ids[0] == self.found.ids[0]


def pairs_of(expected: Sequence[Position], found: Sequence[Position]) -> list[Pair]:
    """The positions that have the same context. So two continuations are compared until they differ."""
    by_context = {position.context: position for position in expected}
    return [
        Pair(by_context[position.context], position) for position in found if position.context in by_context
    ]


def mean_kl(pairs: Sequence[Pair]) -> float:
    return fmean(pair.kl for pair in pairs)


def by_text(pairs: Sequence[Pair], figure: Callable[[Pair], float]) -> list[list[float]]:
    return [list(map(figure, own)) for own in grouped(pairs, lambda pair: pair.found.text).values()]


def p99_kl(pairs: Sequence[Pair]) -> float:
    return float(np.percentile([pair.kl for pair in pairs], 99))


def top_agreement(pairs: Sequence[Pair]) -> float:
    return fmean(pair.same_top for pair in pairs)
