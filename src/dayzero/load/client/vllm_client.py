"""Has `vllm bench serve` send a round's requests, and turns what it saves into our raw times."""

import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from dayzero.engines.endpoint import Endpoint
from dayzero.files import write_atomic
from dayzero.load.client.batch import Batch
from dayzero.records.timings import NOT_SENT, Header, Request, Writer

_BEGINS, _ENDS = b"Starting main benchmark run", b"Serving Benchmark Result"
_START_S = 600  # it imports torch


class _Saved(msgspec.Struct):
    duration: float
    input_lens: list[int]
    output_lens: list[int]
    ttfts: list[float]
    itls: list[list[float]]
    start_times: list[float]
    errors: list[str]


def send(
    program: Sequence[str],
    batch: Batch,
    writer: Writer,
    header: Header,
    patience_s: float,
    mark: Callable[[], None],
) -> None:
    """Send a batch, and give up if no request ends for `patience_s`. By itself it would wait six hours."""
    endpoint, folder = batch.endpoint, writer.path.parent
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        prompts, result = Path(scratch, "prompts.jsonl"), Path(scratch, "result.json")
        with prompts.open("wb") as lines:
            for index in range(len(batch)):
                lines.write(b'{"prompt":%b}\n' % batch.prompt(batch.request(index)))
        argv = [*program, "bench", "serve", *_arguments(batch, header, prompts, result)]
        output = _run(argv, endpoint, header, patience_s, mark)
        log = endpoint.masked(output.decode(errors="replace"))
        write_atomic(folder / "vllm-bench.log", log)
        try:
            saved = msgspec.json.decode(result.read_bytes(), type=_Saved)
            requests, header.duration_s = list(_requests(saved, endpoint)), saved.duration
        except (OSError, ValueError):
            requests, last = [], log.strip().rpartition("\n")[2][-400:]
            header.given_up = header.given_up or f"`vllm bench serve` left no usable result: {last}"
    if requests and len(requests) < len(batch):
        header.given_up = "`vllm bench serve` left them out"
    requests += [Request(index, 0, 0, error=NOT_SENT) for index in range(len(requests), len(batch))]
    for request in requests:
        writer.add(request)


def _arguments(batch: Batch, header: Header, prompts: Path, result: Path) -> Iterator[str]:
    endpoint, kind, generator = batch.endpoint, batch.workload.kinds[""], batch.workload.generator
    limit = {"max_completion_tokens": kind.output_tokens} if kind.chat else {}
    # Our prompts and our warm-up: its own warm-up repeats the first prompt, which is then in the cache.
    options = {
        "backend": "openai-chat" if kind.chat else "openai",
        "base-url": endpoint.url,
        "endpoint": endpoint.path(kind.route),
        "model": endpoint.model,
        "dataset-name": "custom",
        "dataset-path": prompts,
        "num-prompts": len(batch),
        "max-concurrency": header.concurrency,
        "request-rate": header.rate,
        "seed": (generator.seed + generator.round) % 2**32,
        "num-warmups": 0,
        "ready-check-timeout-sec": 0,
        # With no tokenizer it asks for one token, unless the body says otherwise.
        "extra-body": json.dumps(kind.fields | limit),
        "result-dir": result.parent,
        "result-filename": result.name,
    }
    for key, value in options.items():
        if value is not None:
            yield from (f"--{key}", str(value))
    yield from ("--skip-tokenizer-init", "--disable-shuffle", "--save-result", "--save-detailed")


def _run(
    argv: Sequence[str], endpoint: Endpoint, header: Header, patience_s: float, mark: Callable[[], None]
) -> bytes:
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"PYTHONUNBUFFERED": "1", "VLLM_NO_USAGE_STATS": "1", "OPENAI_API_KEY": endpoint.api_key or ""}
    try:
        process = subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        header.given_up = f"cannot run {argv[0]} ({error.strerror}); install vLLM, or remove `client: vllm`"
        return b""
    output, begun = bytearray(), False
    with process:
        assert process.stdout
        try:
            # Its progress bar writes whenever a request ends.
            while select.select([process.stdout], [], [], patience_s if begun else _START_S)[0]:
                if not (piece := os.read(process.stdout.fileno(), 65_536)):
                    break
                output += piece
                if not begun and (begun := _BEGINS in output):
                    mark()
                    header.started_at = time.time()
                if not header.ended_at and _ENDS in output[-len(piece) - len(_ENDS) :]:
                    header.ended_at = time.time()
                    mark()
            else:
                header.given_up = "`vllm bench serve` stalled, and it saves nothing until the end"
        finally:
            process.kill()
    header.ended_at = header.ended_at or time.time()
    return bytes(output)


def _requests(saved: _Saved, endpoint: Endpoint) -> Iterator[Request]:
    origin = min(filter(None, saved.start_times), default=0)
    times = saved.start_times, saved.ttfts, saved.itls
    rows = zip(*times, saved.input_lens, saved.output_lens, saved.errors, strict=True)
    for index, (start, ttft, itls, inputs, outputs, error) in enumerate(rows):
        start_us, gaps = round(max(0, start - origin) * 1e6), [round(gap * 1e6) for gap in (ttft, *itls)]
        cause = endpoint.masked(error).strip().rpartition("\n")[2]
        yield Request(
            index,
            start_us,
            start_us + sum(gaps),
            sent_us=start_us,
            error=cause or ("" if outputs else "no output"),
            input_tokens=inputs,
            output_tokens=outputs,
            gaps_us=gaps if ttft else [],
        )
