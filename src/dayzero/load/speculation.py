"""Learns what a server's speculative decoding drafted and accepted: from its replies, or its counters."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import msgspec

from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.engines.prometheus import read_samples
from dayzero.records.timings import MOST_POSITIONS, Drafts

Reading = Counter[tuple[str, int]]
"""By a counter's name and a position in the draft, which is 0 for the counters that have none."""

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**32)]


def asking_for_drafts(endpoint: Endpoint) -> Endpoint:
    """If the server speculates, add the request fields that make its replies tell of their drafts."""
    facts = endpoint.dialect.speculation
    if facts and facts.is_on:
        route, pattern = facts.is_on
        with suppress(Unreachable):
            if re.search(pattern, endpoint.call(route, timeout=2).text):
                return replace(endpoint, extra_body={**facts.request_fields, **endpoint.extra_body})
    return endpoint


def read_counters(endpoint: Endpoint) -> Reading | None:
    if not (facts := endpoint.dialect.speculation):
        return None
    try:
        reply = endpoint.call("/metrics", timeout=2)
    except Unreachable:
        return None
    if not reply.ok:
        return None
    reading: Reading = Counter()
    for sample in read_samples(reply.text, filter(None, vars(facts.counters).values())):
        position = sample.labels.get("position", "0")
        if position.isdecimal():
            reading[sample.name, int(position)] += round(sample.value)
    return reading


def counted_since(before: Reading | None, endpoint: Endpoint) -> Drafts | None:
    """The drafts since a reading. None if there were none, or if a counter fell, as after a restart."""
    facts = endpoint.dialect.speculation
    if not facts or before is None or not (after := read_counters(endpoint)) or before - after:
        return None
    names, risen = facts.counters, after - before
    if not (steps := risen[names.steps, 0]):
        return None
    if not (names.drafted and names.accepted):
        return Drafts(steps=steps)
    positions = sorted(position for name, position in after if name == names.accepted_by_position)
    return Drafts(
        accepted=risen[names.accepted, 0],
        drafted=risen[names.drafted, 0],
        steps=steps,
        accepted_by_position=[
            risen[names.accepted_by_position or "", position] for position in positions[:MOST_POSITIONS]
        ],
    )


class _LlamaTimings(msgspec.Struct):
    """The sums of the reply so far."""

    draft_n: _Count = 0
    draft_n_accepted: _Count = 0


class _SglangDetails(msgspec.Struct):
    spec_verify_ct: _Count
    spec_num_correct_drafts: _Count
    spec_num_proposed_drafts: _Count
    spec_correct_drafts_histogram: list[_Count] = []


class _SglangExtension(msgspec.Struct):
    spec_tokens_details: _SglangDetails


class ReplyDrafts:
    """Follows what the chunks of one reply say of its drafts. An unknown shape is passed over."""

    def __init__(self) -> None:
        self._stated: Drafts | None = None
        self._sums = _LlamaTimings()
        self._sees_each_step = False
        self._steps_by_accepted: Counter[int] = Counter()
        self._longest_draft = 0

    def add(self, timings: object, sglext: object) -> None:
        with suppress(msgspec.ValidationError):
            if sglext:
                self._add_details(msgspec.convert(sglext, _SglangExtension).spec_tokens_details)
            else:
                self._add_timings(msgspec.convert(timings, _LlamaTimings))

    def _add_details(self, details: _SglangDetails) -> None:
        steps, drafted = details.spec_verify_ct, details.spec_num_proposed_drafts
        histogram = dict(enumerate(details.spec_correct_drafts_histogram))
        if steps:
            positions = _by_position(histogram, drafted // steps) if histogram else []
            self._stated = Drafts(details.spec_num_correct_drafts, drafted, steps, positions)

    def _add_timings(self, sums: _LlamaTimings) -> None:
        # Sums that come with every token begin at 0. Without `timings_per_token`, only the last ones come.
        if not sums.draft_n:
            self._sees_each_step = True
        drafted = sums.draft_n - self._sums.draft_n
        accepted = sums.draft_n_accepted - self._sums.draft_n_accepted
        if drafted > 0 and accepted >= 0:
            self._steps_by_accepted[accepted] += 1
            self._longest_draft = max(self._longest_draft, drafted)
            self._sums = sums

    def total(self) -> Drafts | None:
        if not self._sums.draft_n:
            return self._stated
        accepted, drafted = self._sums.draft_n_accepted, self._sums.draft_n
        if not self._sees_each_step:
            return Drafts(accepted, drafted)
        positions = _by_position(self._steps_by_accepted, self._longest_draft)
        return Drafts(accepted, drafted, self._steps_by_accepted.total(), positions)


def _by_position(steps_by_accepted: Mapping[int, int], positions: int) -> list[int]:
    """A step that accepted three tokens accepted the first, the second and the third."""
    return [
        sum(steps for accepted, steps in steps_by_accepted.items() if accepted >= position)
        for position in range(1, min(positions, MOST_POSITIONS) + 1)
    ]
