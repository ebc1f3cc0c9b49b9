"""Everything before the measured requests: sizing text, settling on a form of prompt, and warming up."""

import secrets
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from dayzero.engines.endpoint import Endpoint
from dayzero.load import cache
from dayzero.load.client.batch import Batch
from dayzero.load.client.driver import Client, recording
from dayzero.load.words import ServerWords
from dayzero.load.workloads.amounts import take, warmups_of
from dayzero.load.workloads.base import Session, Workload
from dayzero.load.workloads.choice import workload_class
from dayzero.load.workloads.prompts import PromptGenerator, kinds_of
from dayzero.load.workloads.synthetic import single_request
from dayzero.records import definitions, timings
from dayzero.records.notes import Note, distinct, note, problems_in
from dayzero.records.rounds import WarmupAnswer
from dayzero.records.timings import Header, Preparation, SentKind
from dayzero.rules.endings import Endings
from dayzero.study.cases import Case, Prompts, Validity
from dayzero.study.kinds import LIMIT_FIELDS, SIZING_TOKENS, Kind

_REFUSAL_STATUSES = (400, 415, 422)


def _sizing_request(kind: Kind) -> Kind:
    """A short text and one output token, by the same API."""
    short = {"input_tokens": SIZING_TOKENS, "output_tokens": 1, "shared_prefix": 0, "media": None}
    shape = kind.shape.model_copy(update=short | {"api": "chat" if kind.chat else "completions"})
    limits = {key: 1 for key in LIMIT_FIELDS if key in kind.fields}
    return Kind(kind.name, shape, "text", kind.fields | limits)


def _as_sent_to(endpoint: Endpoint, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
    return {name: replace(kind, fields=endpoint.request_body(kind.fields)) for name, kind in kinds.items()}


class Warmup:
    """Warms up a server, and updates `kinds` and the prompt generator `author` with what it learns."""

    def __init__(
        self,
        client: Client,
        case: Case,
        folder: Path,
        validity: Validity,
        prompts: Prompts,
        author: PromptGenerator,
    ) -> None:
        self.client, self.case, self.folder, self.validity = client, case, folder, validity
        self.author, self._study_seed = author, author.seed
        self.kinds = _as_sent_to(client.endpoint, kinds_of(case, client.endpoint, prompts))
        self.ids_optional = "ids" not in (prompts, *(shape.prompts for shape in (case, *case.mix.values())))
        self.notes: list[Note] = []
        self.answers: list[WarmupAnswer] = []
        self.last = Endings(Header(), (), {})
        """How the last of its batches ended."""
        self.counts_are_wrong = False
        """Whether every reply of some kind had a wrong count, so that another round would fare no better."""
        self._counts_transfers, self._files = False, list[Path]()

    def workload(self, kinds: Mapping[str, Kind] | None = None) -> Workload:
        """The case's requests, by default in the form that has been settled on so far."""
        case, context = self.case, self.case.max_context or self.client.endpoint.context
        return workload_class(case)(case, kinds or self.kinds, self.author, self._study_seed, context)

    def preparation(self) -> Preparation:
        wrong = [note("wrong_warmup_answer", said=one.answer[:200]) for one in self.answers if not one.right]
        return Preparation(
            definitions=definitions.CURRENT,
            kinds={name: SentKind(kind.form, kind.added_tokens) for name, kind in self.kinds.items()},
            notes=distinct([*self.notes, *wrong[:1]]),
            counts_transfers=self._counts_transfers,
        )

    def run(self, *, is_repeat: bool) -> bool:
        """Warm up, and return whether the round can be measured.

        In a repeat the server may have seen the prompts, so its cache is reset, or else a new seed is used.
        A reset does not empty its cache of processed media, so media always get a new seed.
        """
        has_media = any(kind.shape.media for kind in self.kinds.values())
        if is_repeat and (has_media or not cache.reset(self.client.endpoint)):
            self._reseed(note("fresh_seed"))
        if self.case.client == "vllm":
            self.notes.append(note("vllm_client"))
        notes, kinds, ids_optional = list(self.notes), dict(self.kinds), self.ids_optional
        if self._warm_up():
            return True
        for failure in self.last.failed:
            if renamed := self.client.endpoint.with_newer_limit(failure.status, failure.error):
                self.client.endpoint, self.notes, self.ids_optional = renamed, notes, ids_optional
                self.kinds = _as_sent_to(renamed, kinds)
                return self._warm_up()
        return False

    def _warm_up(self) -> bool:
        if not self._measure_added_tokens():
            return False
        endings = self._send_warmups()
        with_ids = [failure for failure in endings.failed if self.kinds[failure.kind].form == "ids"]
        are_refused = with_ids and all(failure.status in _REFUSAL_STATUSES for failure in with_ids)
        if self.ids_optional and are_refused and all(self.kinds[name].form != "ids" for name in endings.good):
            return self._try_text(with_ids[0].error, endings)
        if self._hit_the_cache(endings) and self.author.seed == self._study_seed:
            self._reseed(note("warmup_was_cached"))
            endings = self._send_warmups()
        if self._hit_the_cache(endings):
            self._counts_transfers = True
            self.notes.append(note("counts_transfers"))
        self.notes += [*self._failures(endings), *endings.wrong_counts()]
        self.counts_are_wrong = any(not endings.right[name] for name in endings.good)
        return not problems_in(self.notes)

    def _failures(self, endings: Endings) -> list[Note]:
        endpoint, problems = self.client.endpoint, endings.failures("warmup_requests_failed")
        for name in dict.fromkeys(one.kind for one in endings.failed if one.status in (404, 405)):
            kind = self.kinds[name]
            code = "chat_route_missing" if kind.chat else "completions_route_missing"
            problems.append(note(code, said=urlsplit(endpoint.address(kind.route)).path))
        return problems

    def _hit_the_cache(self, endings: Endings) -> bool:
        return not endings.failed and endings.hits.are_unexpected(self.validity.max_cached)

    def _try_text(self, refusal: str, endings: Endings) -> bool:
        """Warm up again with text prompts, after the server refused token ids."""
        self.ids_optional = False
        for name, kind in self.kinds.items():
            if kind.form == "ids":
                self.kinds[name] = replace(kind, form="text")
        if self._warm_up():
            self.notes.append(note("ids_refused", said=refusal))
            return True
        self.notes[:0] = endings.failures("warmup_requests_failed")
        return False

    def _reseed(self, reason: Note) -> None:
        self.author = replace(self.author, seed=secrets.randbits(31))
        self.notes.append(reason)

    def _measure_added_tokens(self) -> bool:
        """Ask the server how many tokens it adds to a text.

        They count towards the case's input length. Before fresh media, they may also be cached.
        """
        sends_text = any(kind.form in ("text", "dataset") for kind in self.kinds.values())
        if sends_text and not self.author.tokenizer and (asked := ServerWords(self.client.endpoint)).words:
            self.author = replace(self.author, server_words=asked)
        for name, kind in self.kinds.items():
            if kind.form == "ids" or (kind.shape.media and not kind.shape.media.fresh):
                continue
            sizing = _sizing_request(kind)
            session = single_request(self.author, sizing, self.author.per_round - 1)
            endings = self._send(self.workload({name: sizing}), [session], uniform=True)
            (reply,) = timings.read_requests(self._files[-1])
            if reply.input_tokens is None and reply.error:
                if kind.form == "media" and reply.status in _REFUSAL_STATUSES:
                    self.notes.append(note("template_unmeasured", said=reply.error))
                    continue
                self.notes += self._failures(endings)
                return False
            sized = replace(kind, added_tokens=max(0, (reply.input_tokens or 0) - SIZING_TOKENS))
            if kind.form == "text" and sized.own_tokens < 1 and self.case.traits.uniform:
                self.notes.append(note("template_too_long", added=sized.added_tokens))
                return False
            self.kinds[name] = sized
        return True

    def _send_warmups(self) -> Endings:
        count = warmups_of(self.case)
        if not count:
            return Endings(Header(), (), {})
        workload = self.workload()
        sessions = take(workload.warmups(self.author.per_round - 1 - count), self.case, count=count)
        first_turns = (Session(session.requests[:1], judge=session.judge) for session in sessions)
        return self._send(workload, first_turns, uniform=self.case.traits.uniform)

    def _send(self, workload: Workload, sessions: Iterable[Session], *, uniform: bool) -> Endings:
        endpoint, path = self.client.endpoint, self.folder / f"warmup{len(self._files) + 1}{timings.SUFFIX}"
        self._files.append(path)
        header = Header(concurrency=self.case.concurrency, uniform=uniform)
        with tempfile.TemporaryFile(dir=self.folder) as file:
            batch = Batch(file, endpoint, workload, sessions, is_warmup=True)
            with recording(path, header, endpoint if self.last.hits.reported is None else None) as writer:
                answers = self.client.send(batch, writer, header)
        if header.given_up == timings.WORKER_DIED:
            self.notes.append(note("client_worker_died"))
        self.answers = [
            WarmupAnswer(answer=endpoint.masked(answer), right=batch.judges[index](answer))
            for index, answer in sorted(answers.items())
        ]
        self.last = Endings(header, timings.read_requests(path), workload.kinds)
        return self.last
