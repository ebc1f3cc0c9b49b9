"""What one deployment gave when it was scored. Every figure and verdict is derived from this record."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dayzero.files import write_atomic
from dayzero.records.base import Part, Record
from dayzero.records.privacy import Answer, Public, Said

SCORES = "scores.json"
"""The record's name in an attempt's folder."""
SERIES = (
    "given",
    "plain",
    "swapped",
    "generated",
    "prefilled",
    "drafted",
    "cold",
    "hit",
    "long",
    "under_load",
)
"""In the order in which they are taken. The load comes last, as it is the likeliest to crash a server."""
SERIES_OF_0_2 = ("given", "given_again", "generated", "prefilled", "cold", "hit", "long", "under_load")
MOST_PROBABILITY = 1.05
"""What the listed probabilities may add up to. Half precision can take them a little over 1."""
LEAST_LOGPROB = -100.0
"""Engines write a probability of zero in several ways. All are stored as this."""

Logprob = Annotated[float, Field(ge=LEAST_LOGPROB, le=0)]


class Position(Part):
    """The likeliest next tokens after some context, the likeliest first."""

    context: Public
    """A digest of all the token ids before it. Only positions with the same context are compared."""
    text: int
    """The number of the text that it belongs to."""
    depth: int
    """How many tokens stand before it."""
    ids: list[int] = Field(min_length=1)
    logprobs: list[Logprob]
    shortfall: float | None = None
    """Of a generated token: how far its log-probability is below the highest. Greedy decoding gives 0."""
    before: Answer | None = None
    """The end of the context, as text."""
    likeliest: Answer | None = None
    """The first of `ids`, as text."""
    kl: float | None = Field(None, ge=0)
    """Where the log-probabilities are withheld: its divergence from the position that it is held against."""

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if not len(self.ids) == len(set(self.ids)) == len(self.logprobs):
            raise ValueError("each token needs one log-probability")
        return self


class Obstacle(Part):
    """Why something was not measured."""

    status: Literal["skipped", "error"]
    """`skipped`: the server does not offer it. `error`: it does, and the request went wrong."""
    reason: Said


class Series(Part):
    """The positions that were scored in one way."""

    positions: list[Position] = []
    obstacle: Obstacle | None = None
    """With positions too, the first sample was whole and a later one went wrong."""


class ChatCount(Part):
    prompt_tokens: int | None = None
    with_strict: int | None = None
    """Of a chat with tools, the count when each tool states `strict: false`."""
    obstacle: Obstacle | None = None


class Scores(Record):
    private: bool = False
    """Whether the texts are the user's own."""
    withheld: bool = False
    """Whether publishing has removed what could give the texts away."""
    reference: Public | None = None
    """If so, the deployment that `given` and `long` were held against."""
    series: dict[Public, Series] = {}
    """By name:

    - `given`: passages of the texts.
    - `long`: passages deep in a long context.
    - `plain` and `swapped`: passages after an unrelated text, as it is and with two of its tokens swapped.
      Release 0.2 has `given_again` in their place: some of `given`, in batches of another shape.
    - `generated`: greedy continuations, one request at a time. `prefilled`: the same tokens, as a prompt.
    - `under_load`: the same continuations, all at once.
    - `drafted`: longer continuations, of prompts after which a server that speculates drafts wrong tokens.
    - `cold` and `hit`: continuations of longer prompts, without and with a hit of the prefix cache.
    """
    chats: dict[Public, ChatCount] = {}

    @property
    def is_of_0_2(self) -> bool:
        return "given_again" in self.series

    def named(self, name: str) -> Series:
        return self.series.get(name, Series())

    def obstacles(self) -> list[Obstacle]:
        parts: list[Series | ChatCount] = [*self.series.values(), *self.chats.values()]
        return [part.obstacle for part in parts if part.obstacle]

    def with_reasons(self, rewrite: Callable[[str], str]) -> "Scores":
        """A copy with each reason rewritten. Reasons quote the server, which may repeat a secret."""

        def rewritten(part: Series | ChatCount) -> Series | ChatCount:
            if not part.obstacle:
                return part
            obstacle = Obstacle(status=part.obstacle.status, reason=rewrite(part.obstacle.reason))
            return part.model_copy(update={"obstacle": obstacle})

        series = {name: rewritten(part) for name, part in self.series.items()}
        chats = {name: rewritten(part) for name, part in self.chats.items()}
        return self.model_copy(update={"series": series, "chats": chats})

    def digest(self) -> str:
        """Hash the numbers. This ties the scores to their attempt's record."""
        logprobs = {
            name: [position.logprobs for position in part.positions] for name, part in self.series.items()
        }
        counts = {name: chat.prompt_tokens for name, chat in self.chats.items()}
        counts |= {
            f"{name} strict": chat.with_strict for name, chat in self.chats.items() if chat.with_strict
        }
        return hashlib.sha256(json.dumps([logprobs, counts]).encode()).hexdigest()

    def write(self, path: Path) -> None:
        """Write it without indentation, which would give each of 20,000 numbers a line."""
        write_atomic(path, self.model_dump_json(exclude_none=True) + "\n")
