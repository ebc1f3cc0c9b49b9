"""The keys of a family of cases, and of the single cases that it expands to."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    TypeAdapter,
    field_validator,
    model_validator,
)

from dayzero.redaction import conceal
from dayzero.study.families import check_family, loads_of
from dayzero.study.fields import (
    Concurrency,
    Name,
    Rate,
    Ratio,
    Requests,
    Rounds,
    Seconds,
    Strict,
    Tokens,
    listed,
    parse_seconds,
)
from dayzero.study.lengths import Length, exact, parse_length, usual_most
from dayzero.study.traffic import Dataset, Trace
from dayzero.study.traits import Traits, WorkloadName
from dayzero.wording import tokens

Kind = Literal["fixed", "rate", "soak", "slo", "media", "trace"]
"""How a case is paced. `trace` is at a trace's own times; what is sent is in `Case.traits`."""
KINDS_THAT_COUNT_FAILURES = ("soak", "slo")
"""In these, a failed request is a result. In any other kind, it fails the round."""
Prompts = Literal["auto", "ids", "text"]
Speed = Annotated[float, Field(gt=0, le=100_000)]
Pause = Annotated[float, Field(ge=0, le=86_400), BeforeValidator(parse_seconds)]


class Media(Strict):
    """`media`: generated images or a video, sent with each request."""

    kind: Literal["image", "video"] = "image"
    """What is generated."""
    size: int = Field(512, ge=32, le=4096)
    """The pixels of a side."""
    count: int = Field(1, ge=1, le=16)
    """How many are in a request."""
    frames: int = Field(16, ge=3, le=256)
    """The frames of a video."""
    fresh: bool = True
    """`false` repeats the same media, which the server may then cache."""


class Shape(Strict):
    """What one request looks like, in a family of cases or in a soak's mix."""

    input_tokens: Length | None = None
    """The whole prompt as the server counts it, with BOS and chat template. With `turns`, what each turn
    adds. With `media`, optional text beside it."""
    output_tokens: Length | None = None
    """The exact length of a reply, held with `ignore_eos`. With `media` or a `dataset`, it is a limit."""
    api: Literal["completions", "chat"] = "completions"
    """The route. Media and data sets always go by chat."""
    prompts: Prompts = "auto"
    """Token ids or text. `auto` takes the deployment's setting, or else ids unless the warm-up is refused."""
    shared_prefix: Ratio = 0
    """The share of each prompt that all in the round have. The warm-up puts it in the cache."""
    media: Media | None = None
    """Sends generated images or a video."""
    extra_body: dict[str, JsonValue] = {}
    """Further request fields, over the deployment's. `null` removes one, such as `ignore_eos`."""

    def require_lengths(self) -> None:
        """Refuse a request that lacks a length, or whose keys contradict each other."""
        if self.prompts == "ids" and (self.api == "chat" or self.media):
            raise ValueError("chat takes no token ids; remove `prompts: ids`")
        if self.shared_prefix and self.media:
            raise ValueError("shared_prefix is for text; to repeat media, write `fresh: false`")
        if self.output_tokens is None:
            raise ValueError("output_tokens is missing")
        if self.input_tokens is None and self.media is None:
            raise ValueError("input_tokens is missing")


class Share(Shape):
    """One kind of request in a soak's `mix`."""

    weight: float = Field(1, gt=0)
    """Its share of the requests, relative to the other kinds."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        self.require_lengths()
        return self


class Slo(Strict):
    """`slo`: a search for the highest arrival rate that keeps the limits. Give at least one limit."""

    ttft_ms: float | None = Field(None, gt=0)
    """The limit on the time to the first token."""
    tpot_ms: float | None = Field(None, gt=0)
    """The limit on the time per output token."""
    e2el_ms: float | None = Field(None, gt=0)
    """The limit on the time of a whole request."""
    percentile: float = Field(95, gt=0, le=100)
    """The percentile that must be within each limit."""
    min_rate: Rate = 0.25
    """The lowest rate that is searched, in requests a second."""
    max_rate: Rate = 64
    """The highest rate that is searched."""
    steps: int = Field(8, ge=1, le=32)
    """The most rates that are tried to narrow the range. Confirmation adds steps."""
    max_requests: Requests = 50_000
    """The most that a step sends, unless `requests` or the percentile needs more. A low value saves time, and
    lowers the rate that can be shown to hold."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.min_rate >= self.max_rate:
            raise ValueError("min_rate must be below max_rate")
        return self


LIMITS = {"ttft_ms", "tpot_ms", "e2el_ms", "percentile"}
"""The keys that a search and a goal share. They judge requests, and do not change what is sent."""


class Validity(Strict):
    """`validity`: the limits that every round must pass."""

    max_cached: Ratio = 0.5
    """The share of a prompt that may hit the cache, apart from its shared prefix and template."""
    max_lag_ms: float = Field(10, gt=0)
    """The client's P95 lag invalidates a round if it is over both this and `max_lag_of_ttft`."""
    max_lag_of_ttft: Ratio = 0.05
    """The other limit on that lag, as a share of the median TTFT."""
    max_without_text: Ratio = 0.05
    """The share of replies, rounded up to a whole one, that may count all their tokens and show no text."""
    max_soak_failures: Ratio = 0.05
    """The share of a soak's requests that may fail. Up to it, failures are the soak's result."""


class CaseSettings(Shape):
    """What a family hands unchanged to each of its cases."""

    concurrency: Concurrency | None = None
    """Requests in flight, or sessions under way. With a rate or a search, the most that may be."""
    arrivals: Literal["poisson", "constant"] = "poisson"
    """The gaps between requests at a rate. Poisson gaps are scaled so that their mean is exactly the
    rate's."""
    duration: Seconds | None = None
    """Makes a soak of this length, at one `rate`. See docs/capacity.md#soaks."""
    mix: dict[Name, Share] = {}
    """The kinds of request in a soak, in place of one pair of lengths."""
    slo: Slo | None = None
    """Makes a search for the highest rate within these limits. See docs/capacity.md."""
    warmups: int | None = Field(None, ge=0, le=100_000)
    """Uncounted requests before each round. By default the concurrency; 1 for media, and for a rate with no
    limit."""
    client: Literal["dayzero", "vllm"] = "dayzero"
    """`vllm` has `vllm bench serve` send the measured requests of a fixed or Poisson case."""
    rounds: Rounds | None = None
    """The rounds of each case; by default the study's, and 1 for a soak."""
    dataset: Dataset | None = None
    """Prompts or conversations to send: a file, or `builtin`. See docs/traffic.md#data-sets."""
    force_length: bool = False
    """Holds a data set's replies to `output_tokens`, which is otherwise a limit."""
    trace: Trace | None = None
    """A gateway's log, or a file of times and lengths, to replay. See docs/traffic.md#logs-and-traces."""
    turns: int | None = Field(None, ge=1, le=1000)
    """The turns of each session. With a data set, the most that are sent. See docs/traffic.md#sessions."""
    system_tokens: Tokens | None = None
    """The length of a system prompt that all synthetic sessions share."""
    think_time: Pause = 0
    """The pause from the end of a reply to the session's next turn."""
    history: Literal["recorded", "real"] = "recorded"
    """Whether later turns hold replies that are the same for every deployment, or the server's own."""
    max_context: Tokens | None = None
    """Longer requests are dropped and counted. By default the smallest context of the family's
    deployments."""


class Case(CaseSettings):
    """One load of a family, such as chat-c8."""

    name: str
    family: str
    requests: Requests | None = None
    """Per round; per step of an SLO search. None for a soak, a whole trace and a data set's sessions."""
    sessions: Requests | None = None
    rate: Rate | None = None
    speed: Speed | None = None

    @property
    def kind(self) -> Kind:
        if self.slo:
            return "slo"
        if self.duration:
            return "soak"
        if self.speed:
            return "trace"
        if self.media:
            return "media"
        return "rate" if self.rate else "fixed"

    @property
    def traits(self) -> Traits:
        return self.traits_as(self.kind)

    def traits_as(self, kind: str) -> Traits:
        """Derive the traits that it has as that kind. An imported case states too little to tell its own."""
        multi_turn = bool(self.turns or self.sessions)
        workload: WorkloadName = "sessions" if multi_turn else "synthetic"
        if self.dataset or self.trace:
            workload = "dataset" if self.dataset else "trace"
        shapes: list[Shape] = list(self.mix.values()) or [self]
        lengths = (length for shape in shapes for length in (shape.input_tokens, shape.output_tokens))
        varied = any(length and exact(length) is None for length in lengths)
        has_media = kind == "media" or any(shape.media for shape in shapes)
        exact_output = self.force_length if self.dataset else not has_media
        return Traits(
            workload=workload,
            open_loop=kind in ("rate", "soak", "slo", "trace") or bool(self.rate),
            uniform=workload == "synthetic" and not varied,
            exact_output=self.trace.force_length if self.trace else exact_output,
            multi_turn=multi_turn,
            random_words=workload != "dataset" and kind != "media",
            drops_long_requests=varied or workload in ("dataset", "trace"),
        )

    def client_mistake(self, url: str, headers: Mapping[str, str], extra_body: dict[str, Any]) -> str | None:
        """Why its client cannot send requests to an endpoint with these settings."""
        if self.client != "vllm":
            return None
        if headers or "?" in url:
            return "vLLM's client is given no headers or query; use our own client"
        if conceal(body := extra_body | self.extra_body) != body:
            return "vLLM's client would show the secret in extra_body; use api_key_env, or our own client"
        return None

    @property
    def request_count(self) -> int:
        """How many requests a round measures; for a search, one step.

        Where a file decides that, this is the number of sessions, or else 1.
        """
        return self.requests or self.sessions or max(1, round((self.duration or 0) * (self.rate or 0)))

    @property
    def counts_dropped(self) -> bool:
        """Whether dropped requests are among its `requests`: a trace is replayed up to that row."""
        return bool(self.trace and self.requests and not self.slo)

    @property
    def last_row(self) -> int | None:
        """How many requests of its trace it can send. None for all."""
        return self.requests if self.counts_dropped else None

    @property
    def samples_threads(self) -> bool:
        """Whether the rows of its data set that continue one another are shuffled as one."""
        return bool(self.dataset and self.dataset.shuffle and not self.traits.multi_turn)

    @property
    def context(self) -> int:
        """The context that its longest request needs, without media. It is 0 if only a file can tell."""
        if self.dataset or self.trace:
            return self.max_context or 0
        shapes = (self, *self.mix.values())
        per_turn = max(usual_most(shape.input_tokens) + usual_most(shape.output_tokens) for shape in shapes)
        # A session whose lengths vary ends at its last turn that fits.
        turns = self.turns if self.turns and not self.traits.drops_long_requests else 1
        return (self.system_tokens or 0) + turns * per_turn


_BY_CONCURRENCY = TypeAdapter(dict[Concurrency, Requests])
_TOTAL: TypeAdapter[int | None] = TypeAdapter(Requests | None)
_LENGTHS = TypeAdapter(tuple[Tokens, ...])


class Family(CaseSettings):
    """One of `cases`: a family, which expands to a case for each concurrency, rate or speed."""

    input_tokens: Length | tuple[Tokens, ...] | None = None  # type: ignore[assignment]
    """The whole prompt as the server counts it, with BOS and chat template. With `turns`, what each turn
    adds. With `media`, optional text beside it. A list gives a family for each, such as `context-8k`."""
    requests: dict[int, int] | int | None = None
    """The requests of a round: `{concurrency: requests}`, or one number with `concurrency`, `rate` or
    `trace`. With `slo`, the least that a step sends."""
    sessions: dict[int, int] | int | None = None
    """The sessions of a round, in place of `requests` and in the same forms."""
    rate: Annotated[tuple[Rate, ...], BeforeValidator(listed)] = ()
    """Requests a second, in an open loop. A list gives a case for each."""
    speed: Annotated[tuple[Speed, ...], BeforeValidator(listed)] = ()
    """Divides the times of a trace; by default 1. A list gives a case for each."""

    @field_validator("requests", "sessions", mode="before")
    @classmethod
    def _parse_counts(cls, value: object) -> object:
        return (_BY_CONCURRENCY if isinstance(value, dict) else _TOTAL).validate_python(value)

    @field_validator("input_tokens", mode="before")
    @classmethod
    def _parse_lengths(cls, value: object) -> object:
        if isinstance(value, list | tuple):
            return _LENGTHS.validate_python(value) or None
        return None if value is None else parse_length(value)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        check_family(self)
        return self

    def expand(self, family: str) -> list[Case]:
        """Return a case for each concurrency, rate or speed. `family` is this one's name."""
        settings = dict(self) | {"family": family}
        return [Case(name=family + suffix, **settings | load) for suffix, load in loads_of(self)]


def _split_by_length(families: dict[str, Family]) -> dict[str, Family]:
    split: dict[str, Family] = {}
    for name, family in families.items():
        own = {name: family}
        if isinstance(lengths := family.input_tokens, tuple):
            names = {f"{name}-{tokens(length).lower().replace(',', '')}": length for length in lengths}
            own = {one: family.model_copy(update={"input_tokens": length}) for one, length in names.items()}
        if twice := split.keys() & own:
            raise ValueError(f"two families are named {min(twice)}; rename one")
        split |= own
    return split


Families = Annotated[dict[Name, Family], AfterValidator(_split_by_length)]
"""A deployment's `cases`. Each family in it has one `input_tokens`."""
