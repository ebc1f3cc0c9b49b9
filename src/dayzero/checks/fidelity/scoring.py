"""Decides how much of a deployment is scored. A series that cannot be taken is recorded with the reason."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TypeVar

from dayzero.checks.fidelity import chats
from dayzero.checks.fidelity.client import Client
from dayzero.checks.fidelity.passages import Passages
from dayzero.checks.fidelity.sample import MULTIPLES, Sample
from dayzero.checks.verdicts import NoAnswer, Skip, Verdict, verdict_of
from dayzero.engines.endpoint import Endpoint
from dayzero.engines.registry import ENGINES
from dayzero.engines.tokenizing import tokenizer_of
from dayzero.errors import DayzeroError
from dayzero.judging.fidelity import limits_of
from dayzero.records.scores import SERIES, ChatCount, Obstacle, Position, Scores, Series
from dayzero.rules.fidelity import AGAINST_ITSELF, FLOOR_SERIES, against_itself
from dayzero.study.fidelity import Fidelity

T = TypeVar("T")
_WHILE_TIME_LASTS = ("given", *FLOOR_SERIES, "drafted", "long")
"""These are not ended by a clear interval: a fault may show only in a longer context or a rare draft, and a
deployment cannot know what another will be held to."""
_FEWEST_SAMPLES_IF_UNRESOLVED = 3
"""These are taken past the budget too, so that a verdict does not rest on the speed of the host."""


def score(endpoint: Endpoint, texts: Sequence[str], settings: Fidelity, timeout: float) -> Scores:
    """Take every chat's token count and every series. Nothing that a server does makes this raise."""
    deadline = time.monotonic() + settings.budget
    scoring = _Scoring(endpoint, texts, settings, timeout)
    scoring.count_chats()
    scoring.take(0, SERIES)
    if not scoring.scores.named("given").obstacle:
        scoring.widen(deadline)
        scoring.resolve(deadline)
    return scoring.scores


@dataclass
class _Scoring:
    endpoint: Endpoint
    texts: Sequence[str]
    settings: Fidelity
    timeout: float
    _chats: dict[str, ChatCount] = field(default_factory=dict)
    _series: dict[str, Series] = field(default_factory=dict)
    _seconds: dict[tuple[int, str], float] = field(default_factory=dict)
    """How long each sample of each series took."""
    _silence: Obstacle | None = None
    """Set once the server gives no answer, so that no later step waits out the timeout again."""

    @property
    def scores(self) -> Scores:
        return Scores(private=self.settings.texts is not None, series=self._series, chats=self._chats)

    def count_chats(self) -> None:
        count_of = partial(chats.prompt_tokens, self.endpoint, timeout=self.timeout)
        for name, chat in chats.CHATS.items():
            count, obstacle = self._attempt(partial(count_of, chat))
            strict = None
            if count and "tools" in chat:
                strict, _ = self._attempt(partial(count_of, chats.with_strict(chat)))
            self._chats[name] = ChatCount(prompt_tokens=count, with_strict=strict, obstacle=obstacle)

    def widen(self, deadline: float) -> None:
        """Score further samples, in longer contexts, for as long as a whole one should end in time."""
        for number in range(1, self._passages.samples):
            expected = sum(self._seconds.get((number - 1, name), 0) for name in _WHILE_TIME_LASTS)
            if number == 1:
                expected += (max(MULTIPLES[1]) - 1) * self._seconds[0, "long"]
            if time.monotonic() + expected > deadline:
                return
            self.take(number, _WHILE_TIME_LASTS, deadline)

    def resolve(self, deadline: float) -> None:
        """Score further samples for each check against itself whose interval holds its threshold."""
        limits = limits_of(self.settings)
        for number in range(1, 2 * self._passages.samples):  # `cached` takes half as many texts at a time
            if number >= _FEWEST_SAMPLES_IF_UNRESOLVED and time.monotonic() > deadline:
                return
            verdicts = (against_itself(check, self.scores, limits) for check in AGAINST_ITSELF)
            unresolved = [verdict.check for verdict in verdicts if verdict.code == "unresolved"]
            if not unresolved:
                return
            wanted = {name for check in unresolved for name in AGAINST_ITSELF[check]}.union(FLOOR_SERIES)
            self.take(number, [name for name in SERIES if name in wanted])

    def take(self, number: int, names: Iterable[str], deadline: float = math.inf) -> None:
        """Add one sample to each of these series. A server that has gone wrong is asked for no more."""
        if number and any(one.obstacle and one.obstacle.status == "error" for one in self._series.values()):
            return

        @cache
        def sample() -> Sample:  # made within an attempt, since a server may offer no tokenizer
            return Sample(number, replace(self._client, deadline=deadline), self._passages, self.settings)

        def positions_of(name: str) -> list[Position]:
            return list(getattr(sample(), name)())

        for name in names:
            so_far, began = self._series.get(name, Series()), time.monotonic()
            if so_far.obstacle or (number, name) in self._seconds:
                continue
            positions, obstacle = self._attempt(partial(positions_of, name))
            if number and obstacle and obstacle.status == "skipped":  # what it did offer still counts
                obstacle = None
            self._series[name] = Series(positions=so_far.positions + (positions or []), obstacle=obstacle)
            self._seconds[number, name] = time.monotonic() - began

    def _attempt(self, step: Callable[[], T]) -> tuple[T | None, Obstacle | None]:
        if self._silence:
            return None, self._silence
        try:
            return step(), None
        except (Verdict, DayzeroError) as error:
            verdict = verdict_of(error)
            if isinstance(verdict, NoAnswer):
                self._silence = Obstacle(status="error", reason=f"not run, because earlier {error}")
            return None, Obstacle(
                status="skipped" if isinstance(verdict, Skip) else "error", reason=str(error)
            )
        except Exception as error:  # one reply that nobody foresaw must not cost the other series
            return None, Obstacle(
                status="error", reason=f"the check broke on a reply: {type(error).__name__}"
            )

    @cached_property
    def _client(self) -> Client:
        if not (api := self.endpoint.dialect.logprobs):
            able = [name for name, engine in ENGINES.items() if engine.dialect.logprobs]
            raise Skip(
                f"the engine {self.endpoint.engine} has no way to score token ids; "
                f"if the server is {', '.join(able[:-1])} or {able[-1]}, name that as its engine"
            )
        tokenizer = tokenizer_of(self.endpoint, self.timeout)
        return Client(self.endpoint, api, tokenizer, self.settings.top, self.timeout)

    @cached_property
    def _passages(self) -> Passages:
        return Passages(self.texts, self._client.tokenizer, self.settings)
