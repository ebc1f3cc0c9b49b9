"""Sends the conversations of a data set by chat: one request of each, or all its turns as a session.

A row that repeats an earlier one gets a second tag, on its first user's message.
"""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import count, groupby, islice
from operator import attrgetter

from dayzero.errors import DayzeroError
from dayzero.load.workloads.base import PlannedRequest, Session
from dayzero.load.workloads.chat import ChatWorkload, tag_of, tagged, with_tag
from dayzero.load.workloads.prompts import stable_number
from dayzero.study.traffic import Dataset
from dayzero.traffic.datasets import Conversation, Turn, changed_at, file_of, read_dataset, with_threads
from dayzero.traffic.rows import located

_LEAST_SAMPLE = 10_000
_UNDER_WAY_AT_A_RATE = 4


class DatasetWorkload(ChatWorkload):
    def sessions(self, first: int) -> Iterator[Session]:
        sample = self._sample
        start = first % len(sample)
        for number in count():
            tag = self.begin_pass(first, number)
            repeats: Counter[int] = Counter()
            for place in [*range(start, len(sample)), *range(start)]:
                conversation, turns = self._as_sent(sample[place]), self._turns(sample[place])
                limits = dict(self._limits_that_fit(conversation, turns, place))
                if limits:
                    opening = stable_number(sample[place].messages(turns[0]), conversation.tools)
                    if times := repeats[opening]:
                        conversation = with_tag(conversation, tag_of(stable_number(tag, times)), role="user")
                    repeats[opening] += 1
                yield Session(self._requests(tagged(conversation, tag), limits), len(turns) - len(limits))
            if not repeats:
                raise DayzeroError(
                    f"{file_of(self._dataset)}: none of its prompts fits the context of {self.max_context:,} "
                    f"tokens; lower output_tokens of case {self.case.name}, or serve a longer context"
                )

    @property
    def _dataset(self) -> Dataset:
        assert self.case.dataset
        return self.case.dataset

    @cached_property
    def _sample(self) -> Sequence[Conversation]:
        case, size = self.case, max(_LEAST_SAMPLE, 2 * self.generator.per_round)
        least_turns = 2 if case.traits.multi_turn and case.turns != 1 else 1
        file = file_of(self._dataset)
        lanes = 2 * (case.concurrency or _UNDER_WAY_AT_A_RATE) if case.samples_threads else None
        sample = _sample_of(
            self._dataset, changed_at(file), (self.seed, case.family), size, least_turns, lanes
        )
        if not sample:
            raise DayzeroError(
                f"{file}: no conversation has several turns; "
                f"give case {case.name} requests in place of sessions"
            )
        for conversation in sample:
            if problem := self._problem(conversation):
                raise located(file, conversation.place, problem)
        return sample

    def _problem(self, conversation: Conversation) -> str | None:
        case = self.case
        has_lengths = conversation.turn_lengths.keys() >= set(self._turns(conversation))
        if case.force_length and not (case.output_tokens or conversation.output_tokens or has_lengths):
            return f"force_length needs output_tokens, in this row or in case {case.name}"
        earlier = conversation.turns[: self._turns(conversation)[-1]] if case.traits.multi_turn else ()
        if case.history == "recorded" and not all(turn.reply for turn in earlier):
            return f"it has no recorded replies; give case {case.name} `history: real` to use the server's"
        if case.history == "real" and any("tool_calls" in (turn.reply or {}) for turn in earlier):
            return "the results of its tools answer only the recorded calls; remove `history: real`"
        return None

    def _turns(self, conversation: Conversation) -> Sequence[int]:
        if self.case.traits.multi_turn:
            return range(len(conversation.turns))[: self.case.turns]
        return [conversation.single_turn]

    def _limits_that_fit(
        self, conversation: Conversation, turns: Sequence[int], place: int
    ) -> Iterator[tuple[int, int | None]]:
        """Each turn with the limit of its reply, up to the last turn that fits the context."""
        real_replies = 0
        for turn in turns:
            drawn = self.draw_length(self.case.output_tokens, "output", place, turn)
            own = conversation.turn_lengths.get(turn, conversation.output_tokens)
            stated = [length for length in (drawn, own) if length]
            limit = stated[0] if self.case.force_length else min(stated, default=None)
            if not self.chat_fits(conversation, turn, real_replies + (limit or 0)):
                return
            yield turn, limit
            if self.case.history == "real":
                real_replies += limit or 0

    def _as_sent(self, conversation: Conversation) -> Conversation:
        """With `history: real`, replies are empty until the client fills them in."""
        if self.case.history == "recorded":
            return conversation
        turns = (Turn(turn.messages, {"role": "assistant", "content": ""}) for turn in conversation.turns)
        return replace(conversation, turns=tuple(turns))

    def _requests(self, conversation: Conversation, limits: dict[int, int | None]) -> list[PlannedRequest]:
        requests: list[PlannedRequest] = []
        for turn, limit in limits.items():
            before = requests[-1] if requests else None
            requests.append(request := self.chat_request(conversation, turn, limit, before))
            if before and self.case.history == "real":
                request.reply_positions = *before.reply_positions, len(conversation.messages(turn - 1))
        return requests


@lru_cache(maxsize=1)
def _sample_of(
    dataset: Dataset, _changed_at: object, seed: object, size: int, least_turns: int, lanes: int | None
) -> list[Conversation]:
    """The first `size` conversations of an order that is the same in all rounds of a family.

    With `lanes`, rows that continue one another stay in order. The warm-up and every step of a search ask
    for the sample, so it is kept until the file changes.
    """
    usable = (row for row in read_dataset(dataset) if len(row.turns) >= least_turns)
    if not dataset.shuffle:
        return list(islice(with_threads(usable), size))
    alone = (replace(row, thread=number) for number, row in enumerate(usable))
    rows = with_threads(usable) if lanes else alone
    drawn = heapq.nsmallest(size, rows, key=lambda row: stable_number(seed, row.thread))
    return list(_interleaved(drawn, lanes or 1))


def _interleaved(rows: Iterable[Conversation], lanes: int) -> Iterator[Conversation]:
    """Let so many conversations take turns, so that a row is not sent together with the one before it."""
    waiting = (deque(thread) for _, thread in groupby(rows, key=attrgetter("thread")))
    under_way = deque(islice(waiting, lanes))
    while under_way:
        thread = under_way.popleft()
        yield thread.popleft()
        under_way.extend([thread] if thread else islice(waiting, 1))
