"""The settings of the groups of checks, and the checks that users write themselves."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from dayzero.study.fields import (
    Concurrency,
    Name,
    Names,
    Ratio,
    Requests,
    Seconds,
    Strict,
    Tokens,
    listed,
    matching,
)
from dayzero.wording import tokens

DOCUMENT = "{document}"
MEDIA_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "webp": "image/webp",
    "gif": "image/gif",
    "bmp": "image/bmp",
    "mp4": "video/mp4",
    "webm": "video/webm",
    "mov": "video/quicktime",
}
GROUPS_WITHOUT_CUSTOM_CHECKS = ("accuracy", "agreement", "fidelity", "tool_calls")
_THINKING_MODES = ("enabled", "adaptive", "disabled")
_DATA_FORMATS = {"jsonl": "json", "json": "json", "parquet": "parquet", "csv": "csv"}


def media_type(path: str) -> str:
    """Return the MIME type of an image or a video, by its suffix."""
    if (suffix := path.rpartition(".")[2].lower()) not in MEDIA_TYPES:
        raise ValueError(f"{path} is no image or video; use a file that ends in {', '.join(MEDIA_TYPES)}")
    return MEDIA_TYPES[suffix]


def data_format(path: str) -> str:
    """Return the name under which the `datasets` library reads such a file."""
    if (suffix := path.rpartition(".")[2].lower()) not in _DATA_FORMATS:
        raise ValueError(f"{path} is no data file; use a file that ends in {', '.join(_DATA_FORMATS)}")
    return _DATA_FORMATS[suffix]


Text = Annotated[str, matching(r"(?s)\s*\S.*", "expected some text")]
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]
Seeds = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1), BeforeValidator(listed)]
Depths = Annotated[tuple[Ratio, ...], Field(min_length=1, max_length=20), BeforeValidator(listed)]


class Expect(Strict):
    """`expect` of a check: a right answer meets every condition. A bare value stands for `equals`."""

    equals: Texts = ()
    """The answer is this, or one of this list, apart from case, quotes, emphasis and a full stop."""
    number: float | None = None
    """The answer ends on this number and offers no other, except as working: 1240, -240 and "240 or 250" are
    not 240."""
    contains: Texts = ()
    """The answer has all of these, as whole words or numbers."""
    excludes: Texts = ()
    """The answer has none of these, as whole words or numbers."""
    matches: Text | None = None
    """The answer holds a match of this regular expression."""
    json_equals: JsonValue = None
    """The answer is this JSON value."""

    @model_validator(mode="before")
    @classmethod
    def _parse_bare_value(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError('put the answer in quotes, such as "yes"')
        return {"equals": value} if isinstance(value, str | int | float | list) else value

    @model_validator(mode="after")
    def _check_can_fail(self) -> Self:
        if not self.stated(exclude={"excludes"}):
            raise ValueError("say what a right answer is: equals, number, contains, matches or json_equals")
        try:
            if self.matches and re.search(self.matches, ""):
                raise ValueError("this pattern matches even an empty answer; make it stricter")
        except re.error as error:
            raise ValueError(f"matches is no regular expression: {error}") from None
        return self


class Switches(Strict):
    """How a request turns reasoning on, off, up or down."""

    effort: Text | None = None
    """`reasoning_effort`, at the top of the request. It goes in `chat_template_kwargs` for llama.cpp, and for
    a value that vLLM refuses at the top."""
    thinking_mode: Text | None = None
    """Sent in `chat_template_kwargs`."""
    enable_thinking: bool | None = None
    """Sent in `chat_template_kwargs`."""
    extra_body: dict[str, JsonValue] = {}
    """Further request fields. `null` removes one."""


class Sampling(Switches):
    """`check_sampling`: the settings of the checks' requests."""

    temperature: float = Field(0, ge=0, le=2)
    """The sampling temperature."""
    top_p: float = Field(1, gt=0, le=1)
    """The probability mass that is sampled from."""
    max_tokens: Tokens | None = None
    """The longest reply; by default 4,096, or a quarter of the context if that is less."""


class Mode(Switches):
    """One of `reasoning.modes`."""

    reasoning: Literal["present", "absent", "optional"] | None = None
    """Whether replies must show reasoning. By default what the switches imply, and `optional` for
    `adaptive`."""

    @property
    def wants(self) -> Literal["present", "absent", "optional"]:
        """Whether the replies of this mode must show reasoning."""
        if self.reasoning:
            return self.reasoning
        if self.enable_thinking is False or self.thinking_mode == "disabled" or self.effort == "none":
            return "absent"
        is_on = self.thinking_mode == "enabled" if self.thinking_mode else self.enable_thinking or self.effort
        return "present" if is_on else "optional"


class Reasoning(Strict):
    """`reasoning`: the modes to try, and the question."""

    modes: dict[Name, Mode] = Field(
        {"thinking": Mode(enable_thinking=True), "no_thinking": Mode(enable_thinking=False)}, min_length=1
    )
    """The modes, each with its switches. A list names efforts, where `enabled`, `adaptive` and `disabled` are
    values of `thinking_mode`."""
    repeats: int = Field(3, ge=1, le=100)
    """The streamed and timed requests of each mode. One more request goes unstreamed."""
    max_tokens: Tokens | None = None
    """The longest reply; by default that of `check_sampling`."""
    prompt: Text | None = None
    """Another question than the built-in word problem. It needs `expect`."""
    expect: Expect | None = None
    """The right answer to `prompt`."""

    @field_validator("modes", mode="before")
    @classmethod
    def _parse_modes(cls, value: object) -> object:
        """Read a list of names as efforts, or as values of `thinking_mode`."""
        if not isinstance(value, str | list):
            return value
        names = [value] if isinstance(value, str) else [str(name) for name in value]
        return {name: {"thinking_mode" if name in _THINKING_MODES else "effort": name} for name in names}

    @model_validator(mode="after")
    def _check_prompt_has_answer(self) -> Self:
        if (self.prompt is None) != (self.expect is None):
            raise ValueError("give prompt and expect together")
        return self


class Markers(Strict):
    """`markers`: what must never show in an answer, beyond the markup that dayzero knows."""

    reasoning: Texts = ()
    """Markers of reasoning, such as `<plan>`."""
    tools: Texts = ()
    """Markers of a tool call, such as `<use_tool>`."""
    inline_reasoning: tuple[Text, Text] | None = None
    """The opening and the closing marker, for a server that leaves reasoning in the content by design."""


class Recall(Strict):
    """`recall`: the lengths of the documents, and where the codes stand in them."""

    tiers: dict[Tokens, Seeds | None] = {}
    """A list of context lengths, or each with its seeds. By default the context, 32K at most. A tier past the
    context is skipped."""
    seeds: Seeds = (1,)
    """The seeds of the tiers that name none."""
    depths: Depths = (0.1, 0.5, 0.9)
    """Where the codes stand in the document; up to 20."""
    layout: Literal["together", "separate"] = "together"
    """`together` puts all codes in one document, and `separate` sends a document for each depth."""
    reserve: Tokens | None = None
    """The tokens of a tier that are left for the answer; by default an eighth of it, 8,192 at most."""
    control: bool = True
    """Also sends one document of the smallest tier with no code, which must get the answer `no_code`."""
    instruction: Text | None = None
    """Another instruction than the built-in one. The document replaces `{document}`, or else comes first."""
    no_code: Annotated[Texts, Field(min_length=1)] = ("NONE",)
    """The right answers to the control."""

    @field_validator("tiers", mode="before")
    @classmethod
    def _parse_tiers(cls, value: Any) -> object:
        if isinstance(value, str | int | list):
            return {str(tier): None for tier in (value if isinstance(value, list) else [value])}
        return value

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        for tier in self.tiers:
            if self.prompt_tokens(tier) < 256:
                raise ValueError(f"tier {tier:,} leaves under 256 tokens for the prompt; lower reserve")
        if len({depth_name(depth) for depth in self.depths}) < len(self.depths):
            raise ValueError("a depth is listed twice; remove one")
        if any(seeds and len(set(seeds)) < len(seeds) for seeds in (self.seeds, *self.tiers.values())):
            raise ValueError("a seed is listed twice; remove one")
        return self

    def prompt_tokens(self, tier: int) -> int:
        """Return the length of a tier's prompt, which leaves room for the answer."""
        return tier - (self.reserve or min(8192, tier // 8))


def tier_name(tier: int) -> str:
    """Spell a context length as 1M or 64K where that is exact."""
    return tokens(tier).replace(",", "")


def depth_name(depth: float) -> str:
    return f"{depth * 100:g}%"


class Accuracy(Strict):
    """`accuracy`: what lm-evaluation-harness runs."""

    tasks: Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(listed)] = ("gsm8k",)
    """The names of lm-eval's tasks."""
    task_folder: str | None = None
    """A folder of local tasks, whose data paths are relative to it."""
    data: dict[Name, Text] = {}
    """A JSONL, JSON, CSV or Parquet file for each split of one task. By default the task's own data, from the
    Hugging Face Hub."""
    limit: Requests | None = None
    """How many samples are sent; by default the task's own number."""
    fewshot: int | None = Field(None, ge=0)
    """The examples in each prompt; by default the task's own number."""
    threshold: Ratio | None = None
    """The least score that passes, such as `90%`. By default any score does."""
    metric: Text | None = None
    """The score that the threshold judges, such as `exact_match,strict-match`; by default every score."""
    api: Literal["completions", "chat"] = "completions"
    """The route. Multiple-choice tasks need `completions`, a tokenizer and prompt log-probabilities."""
    concurrency: Concurrency = 8
    """The requests in flight."""
    generation: dict[str, JsonValue] = {}
    """lm-eval's `gen_kwargs`, such as `{max_gen_toks: 2048}`."""
    timeout: Seconds = 4 * 3600
    """How long lm-eval may run."""
    environment: str = "lm-eval"
    """The conda environment that has lm-eval: the name of a file in `envs/`, or a path."""

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        if self.data and len(self.tasks) > 1:
            raise ValueError("data holds the files of one task; list one task, or remove data")
        if len({data_format(path) for path in self.data.values()}) > 1:
            raise ValueError("the files of data have different formats; give them all in one")
        return self


class Agreement(Strict):
    """`agreement`: the prompts whose greedy outputs are compared between deployments."""

    prompts: dict[Name, Text] = {}
    """Your own prompts, in place of the four built-in ones."""
    max_tokens: Tokens = 32
    """The longest output."""
    min_characters: int | None = Field(None, ge=1)
    """Outputs agree once they share this many leading characters; by default they must be equal."""


class ToolCalls(Strict):
    """`tool_calls`: how many requests are sent, and the rates that pass."""

    requests: int = Field(300, ge=0, le=10_000)
    """The generated requests. Each question is sent streamed and not, so the number is even. 0 sends only
    your own."""
    concurrency: int = Field(32, ge=1, le=512)
    """The requests in flight."""
    file: Text | None = None
    """Your own request bodies, as JSONL or a JSON list."""
    threshold: Ratio = 0.9
    """The least that each rate may be."""

    @model_validator(mode="after")
    def _check_requests(self) -> Self:
        if self.requests % 2:
            raise ValueError("each question is sent streamed and not; make requests an even number")
        if not self.requests and not self.file:
            raise ValueError("there is nothing to send; raise requests, or name a file")
        return self


class Message(Strict):
    """One of the `messages` of a check."""

    role: Literal["system", "user", "assistant"]
    """Who speaks. The last message must be the user's."""
    content: Text
    """Its text."""


class CustomCheck(Strict):
    """One of `custom_checks`. Give `prompt` or `messages`."""

    group: Name = "custom"
    """A built-in group, or a new one to list under `checks`."""
    prompt: Text | None = None
    """The question, as one message of a user."""
    messages: tuple[Message, ...] = ()
    """A whole conversation."""
    media: Names = ()
    """Images or videos that are sent with the last message, relative to the study."""
    expect: Expect
    """The right answer."""
    extra_body: dict[str, JsonValue] = {}
    """Further request fields."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if bool(self.prompt) == bool(self.messages):
            raise ValueError("give either prompt or messages")
        if self.messages and self.messages[-1].role != "user":
            raise ValueError("the last message must be the user's")
        if "." in self.group or "+" in self.group or self.group in GROUPS_WITHOUT_CUSTOM_CHECKS:
            raise ValueError(f"{self.group} cannot hold your own checks; name another group, without . or +")
        for path in self.media:
            media_type(path)
        return self


class Retest(Strict):
    """One of `retests`: another check's media and expected answer, under another prompt."""

    of: Text
    """The check, as `group.check`. `recall` and `reasoning` may be retested whole."""
    prompt: Text
    """The new prompt."""
    expect: Expect | None = None
    """The right answer; by default that of the original."""

    @property
    def group(self) -> str:
        return self.of.partition(".")[0]

    @property
    def check(self) -> str:
        return self.of.partition(".")[2]
