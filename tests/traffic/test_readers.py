import csv
import io
import json

import pyarrow.parquet
import pytest

from dayzero.errors import DayzeroError
from dayzero.study.traffic import Dataset, Trace
from dayzero.traffic.datasets import read_dataset
from dayzero.traffic.traces import read_trace

PROMPTS = ["Why, and how?", 'Say "été"\non two lines; 你好', "# not a comment"]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "my file.txt").write_bytes(text.encode(encoding))
        return str(path)

    return save


def user(text):
    return {"role": "user", "content": text}


def requests_of(path, **settings):
    return [
        conversation.messages(conversation.single_turn)
        for conversation in read_dataset(Dataset(path=path, **settings))
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        jsonl({"prompt": prompt} for prompt in PROMPTS),
        "// exported\n\n" + jsonl({"id": 1, "Question": prompt} for prompt in PROMPTS).rstrip(),
        json.dumps(PROMPTS),
        json.dumps([{"messages": [user(prompt)]} for prompt in PROMPTS], indent=2),
        jsonl({"body": {"messages": [user(prompt)]}} for prompt in PROMPTS),
        jsonl({"turns": [prompt, "And then?"]} for prompt in PROMPTS),
        as_csv([["prompt"], *([prompt] for prompt in PROMPTS)], ";"),
        as_csv([["Our prompts", ""], [], ["id", " Prompt "], *enumerate(PROMPTS), ["", ""]], ";"),
        as_csv([["messages"], *([json.dumps([user(prompt)])] for prompt in PROMPTS)]),
    ],
    ids=range(9),
)
def test_every_way_of_saving_prompts_reads_the_same(saved, text, newline, encoding):
    assert requests_of(saved(text.replace("\n", newline), encoding)) == [[user(prompt)] for prompt in PROMPTS]


ROWS = [{"id": 1, "messages": [user(PROMPTS[0])], "max_tokens": 5}, {"id": 2, "messages": [user(PROMPTS[1])]}]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz", "a.jsonl.zst", "a.jsonl.bz2"])
def test_parquet_and_compressed_files_read_the_same_and_a_cut_one_is_refused(tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), path)
    else:
        with pyarrow.output_stream(path) as file:
            file.write(jsonl(ROWS).encode())
    read = [(row.messages(0), row.output_tokens) for row in read_dataset(Dataset(path=str(path)))]
    assert read == [([user(PROMPTS[0])], 5), ([user(PROMPTS[1])], None)]
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(DayzeroError, match=name):
        requests_of(str(path))


SYSTEM = {"role": "system", "content": "Be brief."}
PASSAGE = "The mill stands by the river. " * 8


@pytest.mark.parametrize(
    ("row", "columns", "sent", "limit"),
    [
        (
            {"input": "Where?", "context": PASSAGE, "answers": [PASSAGE * 2]},
            {},
            [user(f"{PASSAGE}\n\nWhere?")],
            None,
        ),
        ({"input": "", "context": PASSAGE}, {}, [user(PASSAGE)], None),
        (
            {"body": {"instructions": "Be brief.", "input": "Open?", "max_output_tokens": 6}},
            {},
            [SYSTEM, user("Open?")],
            6,
        ),
        (
            {"prefix": "Be brief.", "prompt": "Open?", "output_tokens_count": 6},
            {},
            [SYSTEM, user("Open?")],
            6,
        ),
        (
            {"instruction": "Sort.", "instances": [{"input": "b a", "output": "a b"}]},
            {},
            [user("Sort.\n\nb a")],
            None,
        ),
        ({"instruction": "Sort.", "text": f"{PASSAGE} ### Sort. ### Response"}, {}, [user("Sort.")], None),
        (
            {"messages": [user([{"type": "text", "value": "Open?"}])]},
            {},
            [user([{"type": "text", "text": "Open?"}])],
            None,
        ),
        (
            {"conversations": [{"from": "gpt", "value": "So."}, {"from": "human", "value": "On."}]},
            {},
            [user("On.")],
            None,
        ),
        (
            {"question": "Which?", "choices": ["x", "y"]},
            {"prompt": ["question", "choices"]},
            [user('Which?\n\n["x", "y"]')],
            None,
        ),
        ({"prompt": "Which?", "images": ["a.jpg"]}, {"ignore": "images"}, [user("Which?")], None),
        (
            {"Q": {"Text": "Open?"}, "Rules": "Be brief.", "N": 6},
            {"prompt": "Q.Text", "system": "Rules", "output_tokens": "N"},
            [SYSTEM, user("Open?")],
            6,
        ),
    ],
    ids=range(11),
)
def test_a_row_is_sent_whole(saved, row, columns, sent, limit):
    (read,) = read_dataset(Dataset(path=saved(jsonl([row])), columns=columns))
    assert (read.messages(read.single_turn), read.output_tokens) == (sent, limit)


@pytest.mark.parametrize(
    ("row", "lost"),
    [
        ({"messages": [user("<image>Which?")], "images": ["a.jpg"]}, "images"),
        ({"question": "Which?", "choices": ["x", "y"], "answer": 1}, "choices"),
        ({"question": "Where?", "story": PASSAGE}, "story"),
        ({"instruction": "Go on.", "history": [["Hi", "Hello"]]}, "history"),
        ({"turns": [{"text": "Which?", "image": "a.jpg"}]}, "image"),
        ({"messages": [user([{"type": "document", "source": {}}])]}, "document"),
        ({"input": "Go on.", "previous_response_id": "r1"}, "previous_response_id"),
        ({"messages": [user("redacted-by-litellm")]}, "redacted"),
    ],
)
def test_what_would_be_lost_is_named(saved, row, lost):
    with pytest.raises(DayzeroError, match=f"line 1: .*{lost}"):
        requests_of(saved(jsonl([row])))


def test_aiperf_s_turns_and_bfcl_s_functions(saved):
    turns = {"turns": [{"text": "Open?", "output_length": 6}, {"text": "Until?"}]}
    bfcl = {"question": [[user("Open?")]], "function": [{"name": "hours", "parameters": {"type": "dict"}}]}
    session, call = read_dataset(Dataset(path=saved(jsonl([turns, bfcl]))))
    assert (session.messages(1), session.turn_lengths) == ([user("Open?"), user("Until?")], {0: 6})
    assert call.messages(0) == [user("Open?")]
    assert call.tools == (
        {"type": "function", "function": {"name": "hours", "parameters": {"type": "object"}}},
    )


def test_anthropic_s_tool_calls_become_openai_s(saved):
    call = {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "1"}
    row = {
        "messages": [user("Add"), {"role": "assistant", "content": [call]}, user([result])],
        "tools": [{"name": "add", "input_schema": {"type": "object"}}],
    }
    (read,) = read_dataset(Dataset(path=saved(jsonl([row]))))
    _, called, answered = read.messages(read.single_turn)
    assert called["tool_calls"] == [
        {"id": "t1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    ]
    assert answered == {"role": "tool", "content": "1", "tool_call_id": "t1"}
    assert read.tools[0]["function"] == {"name": "add", "parameters": {"type": "object"}}


def test_sharegpt_tool_calls_become_openai_s(saved):
    call = json.dumps({"name": "add", "arguments": {"a": 1}})
    said = [("human", "Add"), ("function_call", call), ("observation", "1"), ("gpt", "It is 1")]
    row = {
        "conversations": [{"from": who, "value": text} for who, text in said],
        "tools": '[{"name": "add"}]',
    }
    (conversation,) = read_dataset(Dataset(path=saved(jsonl([{"conversations": []}, row]))))
    asked, called, result = conversation.messages(1)
    assert conversation.messages(conversation.single_turn) == [asked] == [user("Add")]
    assert called["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 1}'}
    assert result == {"role": "tool", "content": "1", "tool_call_id": called["tool_calls"][0]["id"]}
    assert conversation.turns[1].reply == {"role": "assistant", "content": "It is 1"}
    assert conversation.tools == ({"type": "function", "function": {"name": "add"}},)


def test_openai_messages_are_one_request_without_its_answer(saved):
    reply = {"role": "assistant", "content": "b"}
    messages = [{"role": "system", "content": "s"}, user("a"), reply, user("c")]
    path = saved(jsonl([{"messages": messages}, {"messages": [*messages, reply], "max_tokens": 7}]))
    assert requests_of(path) == [messages, messages]
    assert [conversation.output_tokens for conversation in read_dataset(Dataset(path=path))] == [None, 7]


@pytest.mark.parametrize(
    "bad",
    [
        '{"prompt": "cut',
        '{"prompt": "a"',
        '{"prompt": ""}',
        '{"title": "a"}',
        '{"question": "a", "text": "b"}',
        '{"prompt": "a", "max_tokens": 0}',
        '{"prompt": "\\ud83d"}',
        '{"messages": [{"role": "robot", "content": "a"}]}',
        '{"messages": [{"role": "system", "content": "a"}]}',
        "7",
    ],
)
def test_a_bad_line_gives_its_file_and_number(saved, bad):
    good = jsonl([{"prompt": "a" * 100}] * 1000)
    with pytest.raises(DayzeroError, match=r"my file.txt, line 1001: "):
        requests_of(saved(f"{good}{bad}\n{good}"))


def test_a_csv_s_line_counts_the_lines_inside_cells(saved):
    with pytest.raises(DayzeroError, match="line 4: "):
        requests_of(saved('id,prompt\n1,"a\nb"\n2,c, and d\n'))


def test_another_encoding_and_another_column_are_asked_for(saved):
    path = saved("id,问题\n1,你好\n", "gbk")
    for settings in {"field": "问题"}, {"encoding": "gbk"}:
        with pytest.raises(DayzeroError):
            requests_of(path, **settings)
    assert requests_of(path, field="问题", encoding="gbk") == [[user("你好")]]


def hashed(block, times=(1000, 3500, 4000), **more):
    lengths = [2 * block, 2 * block + 1, 5]
    return jsonl(
        {
            "timestamp": time,
            "input_length": n,
            "output_length": 9,
            "hash_ids": [*range(-(-n // block))],
            **more,
        }
        for time, n in zip(times, lengths, strict=True)
    )


@pytest.mark.parametrize(
    ("text", "settings", "block"),
    [
        (hashed(512), {}, 512),
        (hashed(16, (1, 3.5, 4), chat_id=1, parent_chat_id=-1), {}, 16),
        (hashed(100), {"time_unit": "ms"}, 100),
        ("Timestamp,Model,Request tokens,Response tokens\n5,a,4,9\n6,a,4,0\n7.5,a,4,9\n8,a,5,9\n", {}, 0),
        ("time_ms;input_tokens;output_tokens\n0;1,024;9\n2500,0;4.0;9\n3000;5;9", {}, 0),
        (
            "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:58.9799600,4,9\r\n"
            "2023-11-17 00:00:01.4799600,4,9\r\n2023-11-17 00:00:01.97996+00:00,5,9",
            {},
            0,
        ),
        ("arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,4,9\n2.5,4,9\n3,5,9", {}, 0),
        (
            "At,In,Out\n1767225603000,5,9\n1767225600000,4,9\n1767225602500,4,9",
            {"columns": {"time": "At", "input_tokens": "In", "output_tokens": "Out"}},
            0,
        ),
    ],
    ids=["mooncake", "bailian", "own", "burstgpt", "spreadsheet", "azure", "vidur", "named"],
)
def test_a_trace_s_units_are_established(saved, text, settings, block):
    rows = list(read := read_trace(Trace(path=saved(text), **settings)))
    assert [row.time for row in rows] == [0, 2.5, 3]
    assert (rows[-1].input_tokens, rows[-1].output_tokens, read.layout.block_size) == (5, 9, block)


def test_the_index_that_pandas_writes_is_not_taken_for_a_length(saved):
    path = saved(",time_s,prompt\n0,0,Why?\n1,1,How?\n2,2,When?\n")
    rows = read_trace(Trace(path=path, force_length=False))
    assert [(row.input_tokens, row.output_tokens) for row in rows] == [(0, 0)] * 3
    with pytest.raises(DayzeroError, match="reply's length"):
        read_trace(Trace(path=path))


@pytest.mark.parametrize(
    ("text", "settings", "named"),
    [
        (hashed(16), {}, "time_unit"),
        (hashed(512, (1, 3.5, 4)), {}, "time_unit"),
        ("timestamp,input_length,output_length\n1,2,3\n", {}, "time_unit"),
        ('{"timestamp": 0, "input_length": 901, "output_length": 1, "hash_ids": [1, 2]}', {}, "block_size"),
        (hashed(512), {"block_size": 16, "time_unit": "ms"}, "line 1: "),
        (hashed(512) + hashed(16, (5000, 5000, 5000)), {}, "line 4: "),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0", {}, "git lfs pull"),
        ("time_s;input_tokens;output_tokens\n1,234;1;1", {}, "line 2: "),
        ("time_s;input_tokens;output_tokens\n1;1.000;1", {}, "line 2: "),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n01/02/2023 18:17,1,1", {}, "line 2: "),
    ],
    ids=range(10),
)
def test_what_a_trace_leaves_open_is_never_assumed(saved, text, settings, named):
    with pytest.raises(DayzeroError, match=named):
        list(read_trace(Trace(path=saved(text), **settings)))


@pytest.mark.parametrize(
    ("name", "conversations", "several_turns"),
    [
        ("spec-bench-question.jsonl", 480, 80),
        ("mt-bench-question.jsonl", 80, 80),
        ("gsm8k-test.jsonl", 1319, 0),
    ],
)
def test_public_data_sets(shared_data, name, conversations, several_turns):
    read = list(read_dataset(Dataset(path=str(shared_data / "traffic" / name))))
    assert (len(read), sum(len(conversation.turns) > 1 for conversation in read)) == (
        conversations,
        several_turns,
    )


@pytest.mark.parametrize(
    ("name", "seconds"), [("mooncake-conversation.jsonl", 669), ("mooncake-synthetic.jsonl", 533)]
)
def test_mooncake_s_own_traces(shared_data, name, seconds):
    rows = list(read := read_trace(Trace(path=str(shared_data / "traffic" / name))))
    assert (len(rows), read.layout.block_size) == (2000, 512)
    assert rows[-1].time == pytest.approx(seconds, abs=1)
