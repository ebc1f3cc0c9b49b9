"""Decides what a round's telemetry must warn of: a throttled GPU, a foreign process, or a gap."""

from statistics import fmean

from dayzero.metrics.tracks import CardTrack, SourceTrack, by_card, values
from dayzero.records.notes import Note, note
from dayzero.records.telemetry import CONTEXT_MIB

CODES = (
    *("throttled", "clock_lost", "foreign_process", "foreign_memory", "on_no_card"),
    *("telemetry_gap", "engine_metrics_gap", "telemetry_lost"),
)
"""The notes of a round that come from its telemetry, and not from the gate."""
_MIN_CLOCK_LOSS = 0.03


def judge(tracks: list[SourceTrack]) -> list[Note]:
    notes, cards = [], by_card(tracks)
    any_used = any(card.is_used for card, *_ in cards)
    for card, *others in cards:
        if card.is_used:
            notes += [_throttling(card), _foreign_processes(card, others)]
        elif not any_used and (foreign := _foreign_processes(card, others)):
            notes += [foreign, note("on_no_card")]
    for track in tracks:
        if gap := track.gap():
            code = "engine_metrics_gap" if track.source == "engine" else "telemetry_gap"
            notes.append(note(code, process=track.first.process, said=gap))
    return list(filter(None, notes))


def _throttling(card: CardTrack) -> Note | None:
    """Return a caveat if the GPU was throttled, unless its clock is known to have dropped only a little."""
    count, total = len(card.throttled_mhz), card.readings_in_round
    if not count:
        return None
    found = {"card": card.name, "reasons": sorted(card.throttle_reasons), "count": count, "total": total}
    clocks = list(filter(None, card.throttled_mhz))
    full_clock = max(values([card], "max_clock_mhz"), default=0) or card.unthrottled_mhz
    if not clocks or full_clock < max(clocks):
        return note("throttled", **found)
    loss = (1 - fmean(clocks) / full_clock) * count / total
    if loss < _MIN_CLOCK_LOSS:
        return None
    return note("clock_lost", **found, lowest_mhz=min(clocks), full_mhz=full_clock, loss=loss)


def _foreign_processes(card: CardTrack, seen_by_others: list[CardTrack]) -> Note | None:
    """Return a caveat if a process that is not the deployment's used the GPU."""
    # To one process's sampler, the deployment's other processes look foreign.
    siblings = sum(other.own_processes for other in seen_by_others)
    foreign = max(values([card], "foreign_processes", around=not card.readings_in_round), default=0)
    if foreign > siblings:
        return note("foreign_process", card=card.name, count=round(foreign - siblings))
    # Use the second highest value. The GPU's total and its processes' shares are not read at the same
    # moment, so a single reading may be wrong.
    hidden = sorted(values([card], "hidden_mib", around=True))
    if not siblings and len(hidden) > 1 and hidden[-2] > CONTEXT_MIB:
        return note("foreign_memory", card=card.name, mib=hidden[-2])
    return None
