import json
import subprocess
import sys

import pandas as pd
import pytest
from traffic.made_up_logs import ENDED, SERVED, TOOLS, nested, plain, spend_log, standard_payload, write_log

from dayzero.errors import DayzeroError
from dayzero.study.cases import Family
from dayzero.study.traffic import Trace
from dayzero.traffic.digests import content_digest
from dayzero.traffic.traces import read_texts, read_trace

SAVERS = {
    "log.jsonl": write_log,
    "log.json": lambda path, rows: path.write_text(json.dumps({"data": rows, "total": len(rows)})),
    "printed.log": lambda path, rows: path.write_text("\n".join(json.dumps(row, indent=4) for row in rows)),
    "log.csv.gz": lambda path, rows: pd.DataFrame(rows).to_csv(path),
    "log.parquet": lambda path, rows: pd.DataFrame(rows).to_parquet(path),
}


def digest(**family):
    return content_digest(Family(**family).expand("own")[0])


@pytest.mark.parametrize(
    ("logger", "name"),
    [
        *((logger, "log.jsonl") for logger in (standard_payload, plain, nested)),
        *((spend_log, name) for name in SAVERS),
        (plain, "log.parquet"),
    ],
)
def test_every_logger_gives_the_same_requests(tmp_path, logger, name):
    SAVERS[name](tmp_path / name, [logger(*request) for request in ENDED])
    trace = Trace(path=str(tmp_path / name))
    rows = read_trace(trace)
    texts = read_texts(rows, None)
    read = [
        (row.time, text.messages(text.single_turn), row.output_tokens)
        for row, text in zip(rows, texts, strict=True)
    ]
    assert (read, rows.skipped.total()) == (SERVED, 1)
    assert [text.thread for text in texts] == [0, 1, 1, 0]
    assert all(list(text.tools) == TOOLS for text in texts)
    assert digest(trace=trace) == digest(trace=write_log(tmp_path / "other.jsonl"))


def test_a_window_is_all_that_counts(tmp_path):
    rows = [standard_payload(*request) for request in ENDED]
    window = {"path": write_log(tmp_path / "log.jsonl", rows), "start": "20ms", "duration": "50ms"}
    assert [(row.time, row.output_tokens) for row in read_trace(Trace(**window))] == [(0, 2), (0.04, 4)]
    assert digest(trace=window) == digest(trace=write_log(tmp_path / "part.jsonl", [rows[0], rows[4]]))
    with pytest.raises(DayzeroError, match="window"):
        read_trace(Trace(**window | {"start": "2h"}))


def test_what_no_model_served_and_other_models_are_skipped(tmp_path):
    others = [{"cache_hit": True}, {"call_type": "aembedding", "completion_tokens": 0}, {"model_group": "b"}]
    rows = [standard_payload(*SERVED[0]) | changes for changes in [{}, *others]]
    read = read_trace(Trace(path=write_log(tmp_path / "log.jsonl", rows), only_model="chat"))
    assert (len(read), list(read.skipped.values())) == (1, [1, 1, 1])


@pytest.mark.parametrize(
    "changes", [{"messages": [{"role": "user", "content": "redacted-by-litellm"}]}, {"messages": "{}"}]
)
def test_a_log_without_text_gives_its_lengths(tmp_path, changes):
    read = read_trace(Trace(path=write_log(tmp_path / "log.jsonl", [standard_payload(*SERVED[0]) | changes])))
    assert (read.layout.has_text, list(read)) == (False, [(0, 90, 5, b"[]")])


@pytest.mark.parametrize(
    "changes",
    [
        {"messages": [{"role": "user", "content": "a... (litellm_truncated skipped 9 chars. ) ...z"}]},
        {"messages": [{"role": "user", "content": "redacted-by-litellm"}]},
        {"prompt_tokens": 9000},
    ],
)
def test_a_part_of_a_prompt_is_not_sent_for_the_whole(tmp_path, changes):
    row = standard_payload(*SERVED[0])
    path = write_log(tmp_path / "log.jsonl", [row, row | changes])
    with pytest.raises(DayzeroError, match=r"line 2: .*text: false"):
        digest(trace=path)
    assert len(read_trace(Trace(path=path, text=False))) == 2


def test_a_reply_of_unknown_length_is_not_taken_for_a_failure(tmp_path):
    row = plain(*SERVED[0])
    path = write_log(tmp_path / "log.jsonl", [row, row | {"usage": None, "status": 200}])
    with pytest.raises(DayzeroError, match=r"line 2: .*force_length"):
        read_trace(Trace(path=path))
    assert [row.output_tokens for row in read_trace(Trace(path=path, force_length=False))] == [5, 0]


def test_files_keep_the_digests_that_stored_rounds_have(tmp_path):
    trace = [
        {"time_ms": 7.5 * n, "input_length": 32, "output_length": n, "hash_ids": [1, n]} for n in range(4)
    ]
    assert (
        digest(trace=write_log(tmp_path / "a.jsonl", trace))
        == "sha256:bd1e9a95e7b36bd06d53b9d76470aa17f42b7f666ed91a2298eef7d0a81c96ef"
    )
    assert (
        digest(dataset="builtin", requests={1: 1})
        == "sha256:189efdcf86636c0eb7086dce26671ec326fca5a7ee9dbd1f40ee402948e3bd38"
    )


def test_rows_read_at_once_and_one_by_one_are_the_same(tmp_path):
    rows = [
        {"time_s": n / 3, "input_length": 32, "output_length": n + 1, "hash_ids": [1, n]} for n in range(2600)
    ]
    typed = [row | {"output_length": str(row["output_length"])} for row in rows]
    failed = [*rows[:2300], rows[0] | {"status": 500}, *rows[2300:]]
    files = [
        write_log(tmp_path / f"{number}.jsonl", some) for number, some in enumerate([rows, typed, failed])
    ]
    assert len({digest(trace=file) for file in files}) == 1


def test_a_plain_file_is_read_without_pandas_or_pyarrow(tmp_path):
    code = (
        "import sys, dayzero.load.measure, dayzero.load.workloads.trace, dayzero.traffic.traces as t;"
        f"t.read_texts(t.read_trace(t.Trace(path={write_log(tmp_path / 'log.jsonl')!r})), None);"
        "sys.exit('pandas' in sys.modules or 'pyarrow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
