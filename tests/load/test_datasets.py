import json
import os
from pathlib import Path

import pytest
from load.scripted_stream import DONE

from dayzero.errors import DayzeroError
from dayzero.load.words import vocabulary
from dayzero.load.workloads.preview import preview
from dayzero.records import timings
from dayzero.study.cases import Family
from dayzero.study.traffic import Dataset
from dayzero.traffic.datasets import read_dataset

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} <end>\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


@pytest.fixture
def case_with(tmp_path):
    def make(rows, shuffle=False, **settings):
        (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        dataset = {"path": str(path), "shuffle": shuffle}
        return Family(dataset=dataset, **{"output_tokens": 8} | settings).expand("own")[0]

    return make


class CachingEngine:
    """Counts words as tokens, caches every prefix, and ends each reply after two tokens."""

    def __init__(self, encode=str.split):
        self.encode, self.seen = encode, [[]]

    def __call__(self, call):
        lines = (f"<{message['role']}> {message['content']} <end>\n" for message in call.body["messages"])
        tokens = self.encode("".join(lines) + "<assistant>")
        cached = max(len(os.path.commonprefix([tokens, earlier])) for earlier in self.seen)  # noqa: RUF071
        self.seen.append(tokens)
        length = call.tokens if call.body.get("ignore_eos") else min(call.tokens or 2, 2)
        usage = call.usage(cached, prompt_tokens=len(tokens), completion_tokens=length)
        call.stream([*[call.token(" yes")] * (length - 1), call.token(" yes", "stop"), usage, DONE])


def measured(folder):
    return sorted(timings.read_requests(folder / timings.MEASURED), key=lambda request: request.index)


def texts(calls):
    """Of each request's last message, without its tags."""
    return [call.body["messages"][-1]["content"].rpartition("] ")[2] for call in calls]


@pytest.mark.parametrize(("force_length", "lengths"), [(False, [2, 1]), (True, [8, 8])])
def test_replies_end_by_themselves_unless_forced(serve, run, case_with, tmp_path, force_length, lengths):
    rows = [{"prompt": "one"}, {"prompt": "two", "max_tokens": 1}]
    record = run(serve(CachingEngine()), case_with(rows, requests={1: 2}, force_length=force_length))
    assert record.valid, record.problems
    assert [request.output_tokens for request in measured(tmp_path / "1")] == lengths


def test_repeated_prompts_hit_nothing_within_a_round_or_across_rounds(serve, run, case_with, tmp_path):
    server, long = serve(CachingEngine()), "word " * 200
    case = case_with([{"prompt": long}] * 3, requests={1: 7})
    for number in 1, 2:
        record = run(server, case, round=number)
        assert record.valid, record.problems
        # The template's first token, and the tag of the pass.
        assert max(request.cached_tokens for request in measured(tmp_path / str(number))) == 2


def test_a_server_that_has_the_prompts_cached_is_refused(serve, run, case_with):
    server = serve(CachingEngine())
    case = case_with([{"prompt": f"{number} " * 200} for number in range(3)], requests={1: 3}, warmups=0)
    assert [run(server, case).valid for _ in range(2)] == [True, False]
    assert run(server, case, repeat=1).valid


@pytest.mark.parametrize("tokenizer_file", [3000], indirect=True)
def test_a_shared_system_prompt_is_in_the_ideal(serve, run, case_with, tmp_path, tokenizer_file):
    (tmp_path / "tokenizer.json").write_bytes(Path(tokenizer_file).read_bytes())
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    rows = [{"system": "the rule " * 50, "prompt": word} for word in ("water", "night", "house")]
    server = serve(CachingEngine(vocabulary(tokenizer_file).encode))
    for number in 1, 2:
        endpoint = {"tokenizer": str(tmp_path / "tokenizer.json")}
        assert run(server, case_with(rows, requests={1: 3}), round=number, endpoint=endpoint).valid
        requests = measured(tmp_path / str(number))
        assert [request.cached_tokens > 100 for request in requests] == [False, True, True]
        assert all(abs(request.expected.cached_tokens - request.cached_tokens) <= 2 for request in requests)


@pytest.mark.parametrize(("history", "reply"), [("recorded", "stored"), ("real", " yes yes")])
def test_sessions_carry_their_history_and_tools(serve, run, case_with, history, reply):
    said = [("user", "first"), ("assistant", "stored"), ("user", "second"), ("assistant", "x"), ("user", "y")]
    row = {"messages": [{"role": role, "content": text} for role, text in said], "tools": [{"name": "add"}]}
    server = serve(CachingEngine())
    record = run(server, case_with([{"prompt": "alone"}, row], sessions={1: 1}, turns=2, history=history))
    assert record.valid, record.problems
    first, second = (call.body for call in server.calls[-2:])
    later = [{"role": "assistant", "content": reply}, {"role": "user", "content": "second"}]
    assert second["messages"] == [*first["messages"], *later]
    assert second["tools"] == first["tools"]
    assert second["tools"][0]["function"]["name"] == "add"


def test_every_round_gets_the_same_sample_and_drops_the_same(serve, run, case_with):
    rows = [{"prompt": "long " * 500 if number % 2 else f"row {number}"} for number in range(40)]
    case, server = case_with(rows, shuffle=True, requests={1: 10}, max_context=256), serve(CachingEngine())
    rounds = [(run(server, case, round=n).metrics["dropped"], texts(server.calls[-10:])) for n in (1, 2)]
    dropped, sent = rounds[0]
    assert rounds[1] == rounds[0]
    assert dropped == preview(case).dropped > 0
    assert len(set(sent)) == 10
    assert sent != [f"row {number}" for number in range(0, 20, 2)]


@pytest.mark.parametrize(
    ("row", "settings", "named"),
    [
        ({"turns": ["a", "b"]}, {"sessions": {1: 1}}, "history: real"),
        ({"prompt": "a"}, {"sessions": {1: 1}}, "several turns"),
        ({"prompt": "a"}, {"requests": {1: 1}, "force_length": True, "output_tokens": None}, "line 1"),
        ({"prompt": "long " * 500}, {"requests": {1: 1}, "max_context": 256}, "256"),
    ],
)
def test_a_case_that_cannot_be_sent_is_refused_without_a_server(case_with, row, settings, named):
    with pytest.raises(DayzeroError, match=named):
        preview(case_with([row], **settings))


def test_the_rows_of_a_chat_log_stay_in_order_and_apart(serve, run, case_with):
    def row(chat, turns):
        said = [("user", f"{chat}-{turn}") for turn in range(turns)]
        roles = [pair for asked in said for pair in (asked, ("assistant", "word " * 50))][:-1]
        return {"messages": [{"role": role, "content": text} for role, text in roles]}

    rows = [row(chat, turns) for turns in (1, 2, 3, 4) for chat in range(100)]
    server = serve(CachingEngine())
    record = run(server, case_with(rows, shuffle=True, requests={1: 16}))
    chats, turns = zip(*(text.split("-") for text in texts(server.calls[-16:])), strict=True)
    assert "".join(turns) == "00112233" * 2
    assert chats[:8] == chats[:2] * 4 != ("0", "1") * 4
    assert record.valid and record.metrics["cached_ratio"] > 0.45


@pytest.mark.parametrize("force_length", [False, True])
def test_a_row_s_response_format_is_sent_or_named(serve, run, case_with, force_length):
    stated = {"type": "json_object"}
    case = case_with([{"prompt": "a", "response_format": stated}], requests={1: 1}, force_length=force_length)
    run(server := serve(CachingEngine()), case)
    found = server.calls[-1].body.get("response_format"), preview(case).workload.unsent_fields
    assert found == ((None, {"response_format"}) if force_length else (stated, set()))


def test_the_builtin_set_fills_a_round_of_256_without_a_repeat():
    conversations = list(read_dataset(Dataset(path="builtin")))
    assert (
        len({json.dumps(conversation.messages(0)) for conversation in conversations})
        == len(conversations)
        >= 256
    )
    sessions = preview(Family(dataset="builtin", output_tokens=8, sessions={4: 16}).expand("chat")[0])
    assert (len(sessions.due_s), sessions.requests) == (16, 48)
