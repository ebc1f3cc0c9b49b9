"""What the keys of a family mean together: the loads that they state, and what is refused."""

from typing import TYPE_CHECKING

from dayzero.study.fields import MAX_REQUESTS
from dayzero.study.lengths import Varied

if TYPE_CHECKING:
    from dayzero.study.cases import Family

_SYNTHETIC_KEYS = ("shared_prefix", "media", "mix")
_SESSION_KEYS = ("turns", "sessions", "system_tokens", "think_time", "history")
_KEYS_REFUSED_BESIDE = {
    "trace": ("dataset", "input_tokens", "output_tokens", *_SYNTHETIC_KEYS, "arrivals", *_SESSION_KEYS),
    "dataset": ("input_tokens", *_SYNTHETIC_KEYS, "system_tokens", "prompts"),
    "turns": _SYNTHETIC_KEYS,
    "speed": ("rate", "slo", "duration"),
    "sessions": ("requests",),
}
_KEYS_NEEDED_BY = {
    "speed": ("trace",),
    "force_length": ("dataset",),
    "sessions": ("turns", "dataset"),
    "system_tokens": ("turns",),
    "think_time": ("turns", "sessions"),
    "history": ("turns", "sessions"),
}
"""For each key, the keys of which it needs at least one."""


def loads_of(family: "Family") -> list[tuple[str, dict[str, float | None]]]:
    """Return what sets each of the family's cases apart: the end of its name, and its amount and pace."""
    amount = family.sessions or family.requests
    count = amount if isinstance(amount, int) else None

    def load(count: int | None, **pace: float | None) -> dict[str, float | None]:
        requests, sessions = count, None
        if family.sessions and count:  # only a data set's file tells how many turns it has
            requests, sessions = None if family.dataset else count * (family.turns or 1), count
        return {"requests": requests, "sessions": sessions, "rate": None, "speed": None, **pace}

    if closed_loop := _closed_loop(family):
        return [(f"-c{level}", load(count, concurrency=level)) for level, count in closed_loop.items()]
    if family.slo or family.duration:
        return [("", load(count, rate=next(iter(family.rate), None)))]
    if family.rate:
        return [(f"-r{rate:g}", load(count, rate=rate)) for rate in family.rate]
    return [(f"-x{speed:g}", load(count, speed=speed)) for speed in _speeds(family)]


def _speeds(family: "Family") -> tuple[float, ...]:
    """Return the speeds of a replay. A trace keeps its own times unless the family paces it."""
    paced = family.rate or family.slo or family.concurrency or isinstance(family.requests, dict)
    return family.speed or ((1.0,) if family.trace and not paced else ())


def _closed_loop(family: "Family") -> dict[int, int]:
    """Return the requests or sessions for each concurrency. It is empty for an open loop."""
    amount = family.sessions or family.requests
    if isinstance(amount, dict):
        return amount
    if family.concurrency and amount and not (family.rate or family.slo or family.speed):
        return {family.concurrency: amount}
    return {}


def check_family(family: "Family") -> None:
    """Refuse keys that contradict each other, or that leave the requests or their pace open."""
    stated = family.stated()
    for key, refused in _KEYS_REFUSED_BESIDE.items():
        conflicts = [other for other in refused if other in stated]
        if key in stated and conflicts:
            raise ValueError(f"{conflicts[0]} does not go with {key}; remove one of them")
    for key, needed in _KEYS_NEEDED_BY.items():
        if key in stated and not stated.keys() & needed:
            raise ValueError(f"{key} needs {' or '.join(needed)}; add that, or remove {key}")
    if family.turns and family.requests and not family.slo:
        raise ValueError("with turns, count sessions and not requests, such as `sessions: {16: 64}`")
    if family.history == "real" and family.prompts == "ids":
        raise ValueError("real replies are text, and go by chat; remove `prompts: ids`")
    if family.mix and not family.duration:
        raise ValueError("a mix belongs to a soak; add duration and rate")
    if not (family.mix or family.dataset or family.trace):
        family.require_lengths()
    if family.slo and not (family.slo.ttft_ms or family.slo.tpot_ms or family.slo.e2el_ms):
        raise ValueError("slo has no limit; give ttft_ms, tpot_ms or e2el_ms")
    if family.slo and family.slo.tpot_ms and family.output_tokens == 1:
        raise ValueError("one output token has no TPOT; raise output_tokens, or remove tpot_ms")
    _check_pace(family)
    if family.client == "vllm":
        varies = isinstance(family.input_tokens, Varied) or isinstance(family.output_tokens, Varied)
        if varies or stated.keys() & {"slo", "duration", "media", "turns", "dataset", "trace"}:
            raise ValueError("client: vllm runs fixed-length cases only, at a concurrency or rate; remove it")
        if family.rate and family.arrivals == "constant":
            raise ValueError("client: vllm sends at Poisson times only; remove it, or arrivals")


def _check_pace(family: "Family") -> None:
    key = "sessions" if family.sessions or (family.turns and not family.requests) else "requests"
    amount, speeds = family.sessions or family.requests, _speeds(family)
    if family.slo and (family.rate or family.duration or not isinstance(amount, int)):
        raise ValueError(f"an SLO search chooses its own rates; give only `{key}: N`, the {key} per step")
    if family.duration and (len(family.rate) != 1 or amount):
        raise ValueError(f"a soak takes a duration and one rate, and no {key}")
    if family.duration and family.duration * family.rate[0] > MAX_REQUESTS:
        raise ValueError(f"a soak may send {MAX_REQUESTS:,} requests at most; lower duration or rate")
    if isinstance(amount, dict) and (family.rate or family.concurrency or family.speed):
        pace = "a speed" if family.speed else "a rate or a concurrency"
        raise ValueError(f"with {pace}, write `{key}: N`")
    if not (family.duration or amount or speeds):
        raise ValueError(f"{key} is missing; write concurrency: {key} per round, such as {{1: 8, 4: 16}}")
    if isinstance(amount, int) and not (family.rate or family.slo or family.concurrency or speeds):
        raise ValueError(f"state the concurrency too, such as `{key}: {{1: {amount}}}`, or a rate")
    for concurrency, count in _closed_loop(family).items():
        if count < concurrency:
            raise ValueError(f"{count} {key} cannot reach concurrency {concurrency}; raise {key}")
    most = max(amount.values()) if isinstance(amount, dict) else amount or 0
    if most * (family.turns or 1) > MAX_REQUESTS:
        raise ValueError(f"a round may send {MAX_REQUESTS:,} requests at most; lower {key} or turns")
