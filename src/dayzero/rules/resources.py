"""Decides what a round's telemetry must warn of: a throttled GPU, a foreign process, or a gap."""

from statistics import fmean

from dayzero.metrics.tracks import Track
from dayzero.metrics.usage import CardView, first_used, views_by_card
from dayzero.records.notes import Note, note
from dayzero.records.telemetry import CONTEXT_MIB

CODES = (
    *("throttled", "clock_lost", "foreign_process", "foreign_memory", "on_no_card"),
    *("telemetry_gap", "engine_metrics_gap", "telemetry_lost"),
)
"""The notes of a round that come from its telemetry, and not from the gate."""
_MIN_CLOCK_LOSS = 0.03


def judge(tracks: list[Track]) -> list[Note]:
    notes, cards = [], views_by_card(tracks)
    any_used = any(map(first_used, cards))
    for views in cards:
        if view := first_used(views):
            notes += [_throttling(view), _foreign_processes(view, views)]
        elif not any_used and (foreign := _foreign_processes(views[0], views)):
            notes += [foreign, note("on_no_card")]
    for track in tracks:
        if gap := track.gap():
            first = track.samples[0]
            code = "engine_metrics_gap" if first.source == "engine" else "telemetry_gap"
            notes.append(note(code, process=first.process, said=gap))
    return list(filter(None, notes))


def _throttling(view: CardView) -> Note | None:
    """Return a caveat if the GPU was throttled, unless its clock is known to have dropped only a little."""
    card, during = view.readings, view.during
    throttled = [position for position in during if card.throttled[position]]
    if not throttled:
        return None
    reasons = sorted(name for name, times in card.reasons.items() if any(map(view.is_during, times)))
    found = {"card": view.name, "reasons": reasons, "count": len(throttled), "total": len(during)}
    clocks = [clock for position in throttled if (clock := card.value("clock_mhz", position))]
    # If the GPU reports no maximum, use its highest clock while it was not throttled.
    readings = zip(card.values("clock_mhz"), card.throttled, strict=True)
    unthrottled = [clock or 0 for clock, is_throttled in readings if not is_throttled]
    full_clock = card.value("max_clock_mhz", throttled[0]) or max(unthrottled, default=0)
    if not clocks or full_clock < max(clocks):
        return note("throttled", **found)
    loss = (1 - fmean(clocks) / full_clock) * len(throttled) / len(during)
    if loss < _MIN_CLOCK_LOSS:
        return None
    return note("clock_lost", **found, lowest_mhz=min(clocks), full_mhz=full_clock, loss=loss)


def _foreign_processes(view: CardView, views: list[CardView]) -> Note | None:
    """Return a caveat if a process that is not the deployment's used the GPU."""
    # To one process's sampler, the deployment's other processes look foreign.
    siblings = sum(
        max(count or 0 for count in other.readings.values("own_processes"))
        for other in views
        if other is not view
    )
    card = view.readings
    positions = view.during or range(len(card.times))
    foreign = round(max(card.value("foreign_processes", position) or 0 for position in positions) - siblings)
    if foreign > 0:
        return note("foreign_process", card=view.name, count=foreign)
    # Use the second highest value. The GPU's total and its processes' shares are not read at the same
    # moment, so a single reading may be wrong.
    hidden = sorted(size or 0 for size in card.values("hidden_mib"))
    if not siblings and len(hidden) > 1 and hidden[-2] > CONTEXT_MIB:
        return note("foreign_memory", card=view.name, mib=hidden[-2])
    return None
