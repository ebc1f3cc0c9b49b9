"""The settings of a case's `dataset:` and `trace:`: where the file is, and how to read it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dayzero.study.fields import Names, Seconds, Strict, Tokens, parse_seconds
from dayzero.study.weights import Endpoint, Repo

BUILTIN = "builtin"
"""The name of the data set that comes with dayzero."""
FILE_KEYS = ("dataset", "trace")
"""The keys of a case that name a file. A round's pins hold the digest of its content under the same name."""
TimeUnit = Literal["s", "ms", "us", "ns"]
_HUB_ADDRESS = re.compile(r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.+)")


def _check_file_of_repo(value: str) -> str:
    if {"", ".", ".."}.intersection(value.split("/")) or re.search(r"[*?\[]", value):
        raise ValueError("expected the path of one file inside the repository, such as data/test.jsonl")
    return value


class Columns(Strict):
    """`columns`: which column holds what, where its name does not show that. `a.b` is the key b inside a."""

    prompt: Names = ()
    """The text or the messages. Several columns are joined into one text, in this order."""
    system: str | None = None
    """The system prompt."""
    time: str | None = None
    """When a request of a trace began."""
    input_tokens: str | None = None
    """The length of its prompt."""
    output_tokens: str | None = None
    """The length of the reply."""
    session: str | None = None
    """The id of the conversation."""
    ignore: Names = ()
    """Columns that are not sent, although they look like a part of the request."""


class TrafficFile(Strict):
    """A local file, or one file of a data set on Hugging Face. A text is a path or an hf:// address."""

    path: str | None = Field(None, min_length=1)
    """A local file, relative to the study."""
    repo: Repo | None = None
    """Instead of `path`: `owner/name` of a data set on Hugging Face."""
    file: Annotated[str, AfterValidator(_check_file_of_repo)] | None = None
    """The path of one file inside `repo`."""
    revision: str | None = Field(None, min_length=1)
    """A branch, tag or commit; by default `main`."""
    endpoint: Endpoint | None = None
    """A mirror of Hugging Face."""
    encoding: str | None = None
    """The encoding of a file that is not Unicode, such as `gbk`."""
    columns: Columns = Columns()
    """Names its columns."""

    @model_validator(mode="before")
    @classmethod
    def _parse_string(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if address := _HUB_ADDRESS.fullmatch(value):
            return address.groupdict()
        if "://" in value:
            raise ValueError("expected a local file, or an address such as hf://datasets/OWNER/NAME/FILE")
        return {"path": value}

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if (self.repo is None) == (self.path is None):
            raise ValueError("give either path (a local file), or repo and file (on Hugging Face)")
        if self.repo and not self.file:
            raise ValueError("name one file of the repository too, such as file: data/test.jsonl")
        if self.path and (unused := [key for key in ("file", "revision", "endpoint") if getattr(self, key)]):
            raise ValueError(f"{unused[0]} belongs to a repo; remove it")
        return self

    @property
    def name(self) -> str:
        """The file as messages and reports name it."""
        return self.path or f"{self.repo}/{self.file}"

    @property
    def is_builtin(self) -> bool:
        return False


class Dataset(TrafficFile):
    """`dataset`: where the prompts are, and how to read them."""

    field: str | None = Field(None, min_length=1)
    """Short for `columns: {prompt: NAME}`."""
    shuffle: bool = True
    """`false` sends the rows in the file's order. Files are often sorted, so their first rows are no
    sample."""

    @property
    def is_builtin(self) -> bool:
        return self.path == BUILTIN


class Trace(TrafficFile):
    """`trace`: where the log or the trace is, how to read it, and which part to replay."""

    start: Annotated[float, Field(ge=0), BeforeValidator(parse_seconds)] = 0
    """Where the replay begins, counted from the file's first request."""
    duration: Seconds | None = None
    """How much of it is replayed, in its own time. By default all that is left."""
    only_model: str | None = None
    """Takes only the requests with this `model` or `model_group`."""
    text: bool = True
    """`false` sends random words of the same lengths, in place of a log's own text."""
    force_length: bool = True
    """`false` lets the replies to a log's text end by themselves. Their logged length is then a limit."""
    block_size: Tokens | None = None
    """How many tokens one hash id stands for. Needed only where the file does not show it."""
    time_unit: TimeUnit | None = None
    """The unit of its times. Needed only where the file's format does not say."""


def without_locations(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Remove where a case's file is, and how it is read, from its settings. Its pin stands for those."""
    plain = dict(settings)
    for key in FILE_KEYS:
        if isinstance(source := plain.get(key), dict):
            plain[key] = {"shuffle": source.get("shuffle", key == "dataset")}
            if source.get("force_length") is False:
                plain[key]["force_length"] = False
    return plain
