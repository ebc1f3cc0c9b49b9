"""One round of any kind of case, from the warm-up to its record."""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.judging import search
from dayzero.judging.attempts import derive_round
from dayzero.load import speculation
from dayzero.load.chat_floor import with_floors
from dayzero.load.client import vllm_client
from dayzero.load.client.batch import Batch
from dayzero.load.client.driver import Client, most_connections, recording
from dayzero.load.warmup import Warmup
from dayzero.load.workloads import schedule
from dayzero.load.workloads.amounts import sessions_of_round, warmups_of
from dayzero.load.workloads.prompts import PromptGenerator
from dayzero.records import timings
from dayzero.records.notes import Note, note
from dayzero.records.rounds import RoundRecord
from dayzero.records.timings import NOT_SENT, Header, Request, Writer
from dayzero.redaction import conceal
from dayzero.rules.search import EarlyStop, most_requests
from dayzero.study.cases import Case, Prompts, Validity

AroundStep = Callable[[search.Step], AbstractContextManager[object]]
_DEFAULT_VALIDITY = Validity()


def measure(
    endpoint: Endpoint,
    case: Case,
    *,
    round: int,
    folder: Path,
    seed: int = 0,
    repeat: int = 0,
    prompts: Prompts = "auto",
    validity: Validity = _DEFAULT_VALIDITY,
    idle_timeout: float = 600,
    mark: Callable[[], None] = lambda: None,
    vllm: Sequence[str] = ("vllm",),
    guess: timings.Guess | None = None,
    compilations: Callable[[], int] = lambda: 0,
    around_step: AroundStep = nullcontext,
) -> RoundRecord:
    """Run a round and write its raw times into `folder`. The server's faults come back as `problems`.

    `repeat` above 0 says that this server may have seen the round's prompts. `mark` is called just before
    the first measured request and just after the last, or not at all if the warm-up fails. A search
    begins at `guess`. `compilations` counts those that the server has logged so far. Each step of a search
    is sent inside `around_step`, which may show it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    endpoint = speculation.asking_for_drafts(endpoint)
    if mistake := case.client_mistake(endpoint.url, endpoint.headers, endpoint.extra_body):
        raise DayzeroError(f"case {case.name}: client: {mistake}")
    requests = most_requests(case.slo, case.request_count) if case.slo else case.request_count
    prompt_count = requests + warmups_of(case) + 1  # one more, to measure the chat template
    generator = PromptGenerator(seed, case.name, round, prompt_count, endpoint.tokenizer)
    warmup = Warmup(Client(endpoint, idle_timeout), case, folder, validity, prompts, generator)
    run = _Round(case, warmup, mark, vllm, compilations)
    most = most_connections()
    if (case.concurrency or 0) > most:
        run.skip(note("too_few_open_files", concurrency=case.concurrency, files=most))
    elif not warmup.run(is_repeat=repeat > 0):
        run.skip(note("warmup_failed"))
    elif not case.slo:
        run.send(folder / timings.MEASURED, Header(rate=case.rate, soak_s=case.duration, speed=case.speed))

    def send_step(step: search.Step) -> None:
        with around_step(step):
            run.send(step.path, step.header, step)

    # The record is derived from the raw files. A search sends its steps meanwhile, as each is chosen.
    record = derive_round(folder, case, validity, send_step, guess)
    if record.steps:
        mark()
    fields = {name: kind.fields for name, kind in warmup.kinds.items()}
    sending = {
        "counts_are_wrong": warmup.counts_are_wrong,
        "seed": warmup.author.seed,
        "request": conceal(fields.get("", fields)),
        "warmup_answers": warmup.answers,
    }
    return record.model_copy(update=sending)


@dataclass
class _Round:
    case: Case
    warmup: Warmup
    mark: Callable[[], None]
    vllm: Sequence[str]
    compilations: Callable[[], int]
    batches_sent: int = 0
    prompts_used: int = 0

    def skip(self, reason: Note) -> None:
        """Write a raw file in which every request is marked as not sent."""
        writer = Writer(self.warmup.folder / timings.MEASURED)
        for index, kind in enumerate(islice(schedule.mix_order(self.case), self.case.request_count)):
            writer.add(Request(index, 0, 0, kind=kind, error=NOT_SENT))
        self.warmup.notes.append(reason)
        preparation = self.warmup.preparation()
        writer.close(Header(started_at=time.time(), given_up=reason.code, preparation=preparation))

    def send(self, path: Path, header: Header, step: search.Step | None = None) -> None:
        """Send the measured requests, or one step of a search."""
        warmup, case, client = self.warmup, self.case, self.warmup.client
        with tempfile.TemporaryFile(dir=warmup.folder) as file:
            batch = self._batch(file, step)
            self._complete(header, batch)
            # The server's counters are read here and just after the requests, and nowhere else in a round.
            draft_counters, compiled_before = speculation.read_counters(client.endpoint), self.compilations()
            with recording(path, header, client.endpoint) as writer:
                if case.client == "vllm":
                    longest_us = (warmup.last.rows["end"] - warmup.last.rows["start"]).max(initial=0)
                    patience_s = client.idle_timeout + 10 * longest_us / 1e6
                    vllm_client.send(self.vllm, batch, writer, header, patience_s, self.mark)
                elif step and header.objective:  # a search does not know yet whether this step is its last
                    stop = EarlyStop(header.rate or 0, header.objective, step.requests)
                    client.send(batch, writer, header, stop, None if self.batches_sent else self.mark)
                else:
                    client.send(batch, writer, header, on_start=self.mark)
                    self.mark()
                header.counted_drafts = speculation.counted_since(draft_counters, client.endpoint)
                header.compilations = self.compilations() - compiled_before
        self.batches_sent += 1
        self.prompts_used += step.requests if step else 0

    def _batch(self, file: IO[bytes], step: search.Step | None) -> Batch:
        case, endpoint, workload = self.case, self.warmup.client.endpoint, self.warmup.workload()
        sessions = sessions_of_round(workload, self.prompts_used, step.requests if step else None)
        batch = Batch(file, endpoint, workload, with_floors(sessions, workload.generator))
        if case.max_context and endpoint.context and batch.longest > endpoint.context:
            raise DayzeroError(
                f"case {case.name} has a request of {batch.longest:,} tokens, but the server's limit is "
                f"{endpoint.context:,}; give the case `max_context: {endpoint.context}`"
            )
        return batch

    def _schedule(self, batch: Batch, rate: float | None) -> Sequence[int] | None:
        """Compute when each session begins. A rate counts requests, so longer sessions begin less often."""
        case, generator = self.case, self.warmup.author
        if case.speed:
            return schedule.own_times(batch.due_s, case.speed)
        if not rate:
            return None
        rate *= batch.sessions / len(batch)
        if batch.due_s and (span_s := batch.due_s[-1] - batch.due_s[0]):
            return schedule.own_times(batch.due_s, rate * span_s / (batch.sessions - 1))
        seed = f"{generator.seed}/{case.name}/{generator.round}"
        if self.batches_sent:  # each step of a search has arrivals of its own
            seed += f"/{self.batches_sent}"
        return schedule.arrivals(batch.sessions, rate, poisson=case.arrivals == "poisson", seed=seed)

    def _complete(self, header: Header, batch: Batch) -> None:
        """Schedule a batch, and add to its header what is known before its requests are sent."""
        case, warmup = self.case, self.warmup
        batch.schedule = times = self._schedule(batch, header.rate)
        if case.speed and times:
            header.rate = (len(batch) - 1) / (times[-1] / 1e6) if times[-1] else len(batch)
        if case.traits.drops_long_requests or batch.dropped:
            header.dropped, header.max_context = batch.dropped, batch.workload.max_context
        if batch.dropped and not case.max_context:
            warmup.notes.append(note("dropped_by_server_context"))
        header.client, header.concurrency, header.uniform = case.client, case.concurrency, case.traits.uniform
        header.prompts_sha256, header.preparation = batch.sha256, warmup.preparation()
