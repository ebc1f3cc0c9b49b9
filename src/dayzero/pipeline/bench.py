"""Measures rounds against a running server, with no study: what `dayzero bench` does."""

import math
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dayzero.engines.endpoint import Endpoint, NoModels
from dayzero.engines.registry import COMMAND_LINES
from dayzero.errors import DayzeroError
from dayzero.load.measure import measure
from dayzero.progress import Say
from dayzero.records.bench import BenchRound
from dayzero.records.manifest import PlannedCase
from dayzero.serving.readiness import identify
from dayzero.study.cases import Case
from dayzero.study.fields import MAX_REQUESTS
from dayzero.wording import duration, listing

LADDER = (1, 4, 16, 64)
"""The concurrencies that are measured when no load is stated."""
LADDER_S = 60
LADDER_LIMIT_S = 120
LEAST_WAVES = 2
"""A round that is sized by time sends at least this many requests for each one in flight."""
_LONG_ENOUGH = 0.75
"""The share of its duration that such a round must last."""
_KEY_FLAGS = "--api-key-env, --header"
_FLAGS_FOR_STATUS = {200: "--model", 404: "--model", 401: _KEY_FLAGS, 403: _KEY_FLAGS}


def identified(stated: Endpoint, say: Say, *, engine_is_stated: bool) -> Endpoint:
    """Complete an endpoint from the server's list of models: the model, its context, and the engine."""
    try:
        endpoint = identify(stated.with_api_found())
    except NoModels as error:
        flags = _FLAGS_FOR_STATUS.get(error.status)
        raise DayzeroError(f"{error} ({flags})" if flags else str(error)) from None
    models = []
    with suppress(NoModels):
        models = endpoint.models()
    if len(models) > 1 and not stated.model:
        say(f"The server lists {listing(str(model['id']) for model in models)}; --model chooses another.")
    owners = [model.get("owned_by") for model in models if model["id"] == endpoint.model]
    engines = (engine for engine, facts in COMMAND_LINES.items() if facts.owner in owners)
    return endpoint if engine_is_stated else replace(endpoint, engine=next(engines, endpoint.engine))


@dataclass
class Bench:
    endpoint: Endpoint
    scratch: Path
    """Holds the raw times of the round that was measured last."""
    seed: int
    idle_timeout: float
    say: Say
    seconds: float | None
    """How long a round should last. With None, it sends as much as its case states."""
    api: str | None
    """The one that was stated, or chat once the server has shown that it has no other."""
    pins: dict[str, str]
    """The digest of the cases' data set or trace."""
    _sent: int = 0

    def rounds(self, cases: Sequence[Case], rounds: int) -> Iterator[BenchRound]:
        """Measure every case, and then all again, so that a slow spell of the server biases none."""
        sized = []
        for case in cases:
            case, record = self._first_round(case)
            sized.append(case)
            yield record
        yield from map(self._measure, sized * (rounds - 1))

    def ladder(self, cases: Sequence[Case]) -> Iterator[BenchRound]:
        """Measure one round of each case, until one is invalid or the next would take too long."""
        began = time.monotonic()
        with _time_limit(LADDER_LIMIT_S):
            for done, record in enumerate(self.rounds(cases, 1), 1):
                yield record
                if not record.valid or done == len(cases):
                    return
                # The next round has a warm-up too, and its requests may take twice as long as these.
                next_s = (1 + LEAST_WAVES) * 2 * (record.metrics["median_e2el_ms"] or 0) / 1e3
                if time.monotonic() - began + next_s > LADDER_S:
                    rest = ",".join(str(case.concurrency) for case in cases[done:])
                    self.say(f"Stopped, to end within about a minute. For more: --concurrency {rest}")
                    return

    def _first_round(self, case: Case) -> tuple[Case, BenchRound]:
        """Measure a case. Return it too, with the API that the server has and the size that it needs."""
        case = case.model_copy(update={"api": self.api or "completions"})
        record = self._measure(case)
        if not self.api and case.prompts != "ids" and record.has("completions_route_missing"):
            self.say("The server has no /completions, so the requests go by chat.")
            self.api = "chat"
            return self._first_round(case)
        # A round that was too short only tells the size of the next. An invalid one is always the result.
        while record.valid and (longer := self._longer(case, record)):
            case, record = longer, self._measure(longer)
        return case, record

    def _longer(self, case: Case, record: BenchRound) -> Case | None:
        """Multiply a closed loop's requests so that it lasts as long as asked. None if it did."""
        lasted = record.metrics["duration"]
        if not (self.seconds and lasted) or case.rate or lasted >= _LONG_ENOUGH * self.seconds:
            return None
        times = min(math.ceil(self.seconds / lasted), MAX_REQUESTS // case.request_count)
        amounts = {key: times * count for key in ("requests", "sessions") if (count := getattr(case, key))}
        return case.model_copy(update=amounts) if times > 1 else None

    def _measure(self, case: Case) -> BenchRound:
        shutil.rmtree(self.scratch)
        self._sent += 1  # each round's number gives it prompts of its own
        record = measure(
            self.endpoint,
            case,
            round=self._sent,
            folder=self.scratch,
            seed=self.seed,
            idle_timeout=self.idle_timeout,
        )
        if self.seconds:  # its size differs from one bench to the next, and does not make it another case
            case = case.model_copy(update={"requests": None})
        planned = PlannedCase.of(case, rounds=1, pins=self.pins)
        return BenchRound(**dict(record), case=planned, engine=self.endpoint.engine)


class _OutOfTime(BaseException):
    """Like KeyboardInterrupt, it passes every handler of errors."""


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _OutOfTime

    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _OutOfTime:
        raise DayzeroError(
            f"stopped after {duration(seconds)}, in the middle of a round. For so slow a server, pass "
            "--output-tokens 16; or pass --concurrency, which has no limit on time"
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
