"""The raw times of a round: gzipped JSON lines, a header and then one line per request.

    requests.jsonl.gz    the measured requests
    step3.jsonl.gz       instead of that, one step of an SLO search
    warmup1.jsonl.gz     requests that are not counted

Times are whole microseconds from the header's `started_at`, on a monotonic clock.
"""

import gzip
import shutil
import zlib
from collections.abc import Iterator
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from dayzero.errors import DayzeroError
from dayzero.records.base import FORMAT_VERSION, DamagedRecord
from dayzero.records.notes import Note
from dayzero.records.privacy import Public, Said

T = TypeVar("T")
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]

SUFFIX = ".jsonl.gz"
MEASURED = f"requests{SUFFIX}"
NOT_SENT = "not sent"
"""The error of a request that was never sent, because the round was given up."""
SESSION_ENDED = "an earlier turn of its session failed"
"""The error of the turns that follow a failure, which are not sent."""
INTERRUPTED = "interrupted"
"""Why a batch was given up, if the client itself was stopped."""
WORKER_DIED = "a worker of the client died"
"""Why a batch was given up. The requests that the worker had in flight are stored as not sent."""
STOPPED_EARLY = "the step could no longer meet the objective"
"""Why a step of a search was given up, if that only saved time."""
MOST_POSITIONS = 16
"""Acceptance by position is kept for this many tokens of a draft."""


class Drafts(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The speculative decoding of one reply, or of a batch. None is a figure that is not reported."""

    accepted: _Count | None = None
    drafted: _Count | None = None
    steps: _Count | None = None
    """How many drafts were verified."""
    accepted_by_position: list[_Count] = []
    """In how many steps the first token of the draft was accepted, in how many the second, and so on."""


class Objective(msgspec.Struct, frozen=True):
    percentile: float
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    rules: int = 1
    """The version of the rules by which the search judges its steps."""
    e2el_ms: float | None = None

    @property
    def limits(self) -> dict[str, float]:
        """The stated limits in milliseconds, by latency: ttft, tpot and e2el."""
        stated = {"ttft": self.ttft_ms, "tpot": self.tpot_ms, "e2el": self.e2el_ms}
        return {latency: limit for latency, limit in stated.items() if limit}


class Guess(msgspec.Struct, frozen=True):
    """Where a search began, if it did not bisect its whole range."""

    rate: float
    was_confirmed: bool = False
    """Whether an earlier start confirmed this rate, so that the search only confirms it again."""
    requests: int = 0
    """The length of a step that should confirm this rate at once. With 0, short steps try it first."""


class SentKind(msgspec.Struct, frozen=True):
    """How one kind of request was sent."""

    form: Literal["ids", "text", "media", "dataset"]
    added_tokens: int = 0
    """What the server puts around a text: BOS, or a chat template."""


class Preparation(msgspec.Struct, frozen=True, kw_only=True):
    """What was learned before the measured requests. With it, the gate needs nothing but the raw files."""

    definitions: int = 2
    """The version of the rules that the round was measured under; see definitions.py."""
    kinds: dict[Public, SentKind] = {}
    notes: list[Note] = []
    """With a problem among them, nothing was measured."""
    counts_transfers: bool = False
    """Whether the server calls prompts cached that it cannot have seen, as a decode node does."""
    problems: list[Said] = []
    caveats: list[Said] = []
    skipped: Said = ""
    """These three are the notes of 0.2, which records/migrations/preparation.py reads."""


class Header(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    started_at: float = 0
    client: Public = "dayzero"
    concurrency: int | None = None
    rate: float | None = None
    soak_s: float | None = None
    objective: Objective | None = None
    guess: Guess | None = None
    duration_s: float | None = None
    """The duration that another client reported. Ours runs from the first request to the end of the last."""
    counted_cached: int | None = None
    """Cached prompt tokens by the server's own counters, for a server whose usage leaves them out."""
    counted_drafts: Drafts | None = None
    """The totals of speculative decoding, by the server's own counters."""
    compilations: int = 0
    """The kernels that the server compiled while the requests ran, by its log."""
    pauses_us: list[tuple[int, int]] = []
    """From when to when the client itself did not run, as when its whole host is paused."""
    given_up: Said = ""
    """Why the remaining requests were not sent."""
    ended_at: float | None = None
    prompts_sha256: Public | None = None
    preparation: Preparation | None = None
    """Absent from warm-ups, and from rounds of definitions 1."""
    speed: float | None = None
    """The speed-up of a trace that is replayed by its timestamps. `rate` is then the resulting mean."""
    uniform: bool = True
    """Whether all requests of one kind have the same lengths and shared prefix."""
    dropped: int | None = None
    """The requests that were left out as too long. None for a workload that never drops any."""
    max_context: int | None = None
    """The context length that the dropped requests exceeded."""


class Expected(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What the server should count for one request."""

    input_tokens: _Count | None = None
    """None where only the server can know, as for media or a data set."""
    output_tokens: _Count | None = None
    """What was asked for. None if there was no limit."""
    ends_by_itself: bool = False
    """Whether `output_tokens` is only a limit."""
    cached_tokens: _Count | None = None
    """The ideal hits: those of a cache that has no pages and forgets nothing."""
    cached_tolerance: _Count = 0
    """How many more may be cached, where the ideal is an estimate."""
    least_input_tokens: _Count = 0
    """For a chat whose exact length only the server knows, the fewest tokens that its text can have."""


class Request(msgspec.Struct, omit_defaults=True, gc=False):
    index: int
    start_us: _Count
    """What its latencies count from: the time that it was scheduled for, or else sent."""
    end_us: _Count
    sent_us: _Count | None = None
    kind: Public = ""
    """Its name in a soak's mix."""
    late_us: int = 0
    """The client's delay in sending it, from when it was both due and allowed by the concurrency."""
    error: Said = ""
    status: int = 0
    resent: bool = False
    finish: Said = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    total_tokens: int | None = None
    """These five are as the reply's usage states them."""
    gaps_us: list[_Count] = []
    """For each chunk, the time since the one before; for the first, since `start_us`."""
    empty: list[_Count] = []
    """The chunks that carried no output."""
    empty_before: _Count = 0
    """How many of those come just before the first output and state no role, so that they may be tokens."""
    text_bytes: _Count = 0
    """The size of all output, in UTF-8; 0 where it is not known."""
    reasoning_bytes: _Count = 0
    """The part of that which came as reasoning."""
    first_bytes: _Count = 0
    """The size of the first output."""
    repeated: Public = ""
    """The character, if the output after the first chunk is one character over and over."""
    first_answer: int | None = None
    """For chat, the first chunk with content, as opposed to reasoning."""
    opens_with_call: bool = False
    """Whether its first output is a tool call, whose opening tokens the server's parser has held back."""
    lags_us: dict[_Count, _Count] = {}
    """For each chunk that the client may have read late, the largest possible error of its time."""
    expected: Expected | None = None
    """Absent from older rounds."""
    due_us: _Count | None = None
    """When it should have left, by the schedule or its think time. None if it waited only for a slot."""
    session: _Count | None = None
    """The number of its session, in a workload that has sessions."""
    turn: _Count = 1
    drafts: Drafts | None = None
    """What the reply said of its speculative decoding."""

    def __post_init__(self) -> None:
        if max([*self.empty, *self.lags_us], default=-1) >= len(self.gaps_us):
            raise ValueError("a request refers to a chunk that is not in its gaps_us")


def step_file(folder: Path, number: int) -> Path:
    return folder / f"step{number}{SUFFIX}"


def step_files(folder: Path) -> list[Path]:
    return list(takewhile(Path.exists, (step_file(folder, number) for number in count(1))))


class Writer:
    """Appends plain lines while the load runs, which is cheap and survives a crash, and compresses after."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.input_tokens = 0
        self._plain = path.with_suffix("").open("w+b")

    def add(self, request: Request) -> None:
        self.input_tokens += request.input_tokens or 0
        self._plain.write(msgspec.json.encode(request) + b"\n")

    def flush(self) -> None:
        self._plain.flush()

    def close(self, header: Header) -> None:
        with self._plain, gzip.GzipFile(self.path, "wb", compresslevel=3, mtime=0) as packed:
            packed.write(msgspec.json.encode(header) + b"\n")
            self._plain.seek(0)
            shutil.copyfileobj(self._plain, packed)
        self.path.with_suffix("").unlink()


def read_header(path: Path) -> Header:
    header = next(_decode(path, msgspec.json.Decoder(Header), 0), None)
    if header is None:
        raise DamagedRecord(f"{path} is damaged: it is empty")
    if header.format_version > FORMAT_VERSION:
        raise DayzeroError(f"{path} has format version {header.format_version}; upgrade dayzero to read it")
    return header


def read_requests(path: Path) -> Iterator[Request]:
    """Yield the requests in the order in which they ended, with one in memory at a time."""
    return _decode(path, msgspec.json.Decoder(Request), 1)


def _decode(path: Path, decoder: msgspec.json.Decoder[T], skip: int) -> Iterator[T]:
    try:
        with gzip.open(path) as lines:
            yield from map(decoder.decode, islice(lines, skip, None))
    except FileNotFoundError:
        raise DamagedRecord(f"{path} is missing") from None
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise DamagedRecord(f"{path} is damaged: {error}") from None
