import pytest

from dayzero.errors import DayzeroError
from dayzero.study.reader import read_study
from dayzero.study.schema import Study, case_key, check_key

DEMO = """\
study: demo
model:
  repo: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
rounds: 3
cases:
  short:
    input_tokens: 4096
    output_tokens: 128
    requests: {1: 8, 4: 16}
checks: [text, tools]
deployments:
  fresh:
    engine: vllm
    command: vllm serve $MODEL --host $HOST --port $PORT
  running:
    engine: openai
    url: http://127.0.0.1:8000
"""
COMMAND = "vllm serve $MODEL --host $HOST --port $PORT"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_study(tmp_path / "study.yaml")

    return read


def keys(study):
    return [
        case_key(deployment, case) for deployment in study.deployments.values() for case in deployment.matrix
    ]


def test_a_family_expands_and_shared_keys_reach_each_deployment(read):
    for deployment in read(DEMO).deployments.values():
        assert [(case.name, case.concurrency, case.requests) for case in deployment.matrix] == [
            ("short-c1", 1, 8),
            ("short-c4", 4, 16),
        ]
        assert list(deployment.check_groups()) == ["text", "tools"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("study: demo", "\ufeffstudy: demo"),
        ("study: demo", "---\nstudy: demo"),
        ("4096", "4k"),
        ("4096", "4K"),
        ("4096", '"4096"'),
        ("4096", "4,096"),
        ("4096", "4_096"),
        ("4096", "04096"),
        ("{1: 8, 4: 16}", '{"1": "8", 4: 16}'),
        (":8000", ":8000/"),
        (":8000", ":8000/v1/"),
        (":8000", ":8000/v1/chat/completions"),
        ("engine: vllm", "engine: vLLM"),
        ("rounds: 3", "rounds:"),
        ("rounds: 3", "rounds: 5\ntimeouts: {start: 90m, idle: 5}"),
        ("[text, tools]", "text"),
        ("cases:\n  short:\n", "x-shape: &shape {output_tokens: 1}\ncases:\n  short:\n    <<: *shape\n"),
        ("    engine: vllm", "    engine: vllm\n    cases: [short]"),
        (COMMAND, "vllm serve $MODEL --host $HOST \\\n      --port $PORT"),
    ],
)
def test_other_spellings_and_harmless_edits_define_the_same_rounds(read, old, new):
    assert keys(read(DEMO.replace(old, new))) == keys(read(DEMO))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("command:", "comand:", "line 15: deployments.fresh.comand: unknown key; did you mean command?"),
        ("rounds:", "round:", "line 5: round: unknown key; did you mean rounds?"),
        (
            "input_tokens",
            "input_token",
            "line 8: cases.short.input_token: unknown key; did you mean input_tokens?",
        ),
        ("4096", "{min: 1, maxx: 2}", "input_tokens.maxx: unknown key; did you mean max?"),
        (
            "checks: [text, tools]",
            "custom_checks: {prompt: {messages: [{role: user, contents: Hi}], expect: Hi}}",
            "custom_checks.prompt.messages.0.contents: unknown key; did you mean content?",
        ),
        ("{1: 8, 4: 16}", "8\n    slo: {steps: 4}", "cases.short: slo has no limit"),
        ("    engine: vllm", "\tengine: vllm", "line 14: YAML allows no tabs"),
        ("rounds: 3", "rounds: 3\nrounds: 4", "line 6: rounds is already set on line 5"),
        ("  running:", "  fresh:", "line 16: deployments.fresh is already set on line 13"),
        ("4096", "lots", "line 8: cases.short.input_tokens: 'lots' is not a count"),
        ("4096", "-1", "cases.short.input_tokens: expected greater than or equal to 1"),
        ("4096", "true", "expected a number"),
        ("rounds: 3", "rounds: 1000000", "rounds: expected less than or equal to 100"),
        ("{1: 8, 4: 16}", "{100000: 100000}", "less than or equal to 16384"),
        ("{1: 8, 4: 16}", "{8: 4}", "4 requests cannot reach concurrency 8"),
        ("{1: 8, 4: 16}", "8", "state the concurrency too"),
        ("study: demo", "study: ../demo", "line 1: study: '../demo' cannot name a folder"),
        ("  short:", "  a;rm -rf b:", "cannot name a folder"),
        ("  fresh:", "  $(reboot):", "cannot name a folder"),
        ("  fresh:", "  _study:", "cannot name a folder"),
        (
            "engine: vllm",
            "engine: tgi",
            "expected 'vllm', 'sglang', 'llama.cpp', 'trtllm' or 'openai', not 'tgi'",
        ),
        ("    engine: vllm\n", "", "deployments.fresh.engine: missing"),
        ("http://127", "127", "expected an address such as"),
        ("$MODEL", "<model-name>", "the placeholder <model-name>"),
        ("$PORT", "$PORT --max-model-len 4K", "but the deployment has 4,096"),
        (
            "$PORT",
            "$PORT\n    flags: {--parallel: [1, 4]}",
            "line 16: deployments.fresh.flags.--parallel: expected one value",
        ),
        (
            "$PORT",
            "$PORT\n    cases: [shot]",
            "line 16: deployments.fresh.cases: there is no case shot; did you mean short?",
        ),
        ("$PORT", "$PORT\n    extra_body: {messages: []}", "line 16: deployments.fresh.extra_body.messages"),
        (
            "    requests:",
            "    extra_body: {stream: false}\n    requests:",
            "line 10: cases.short.extra_body.stream",
        ),
        ("$PORT", "$PORT --max-model-len 4096", "short-c1 needs 4,224 tokens of context"),
        ("$PORT", "$PORT --config ‘{“a”:1}’", "line 15: deployments.fresh.command: has a typographic"),
        ("$PORT", "$PORT --config '{“a”:1}'", "has a typographic"),
        ("--host", "—host", "has a typographic"),
        ("$PORT", "$PORT --config '{", "is not a valid shell command"),
        ("$PORT", "$PORT --config '{\"a\": 1}'", "start a command with `command: |`"),
        (
            COMMAND,
            "|\n      vllm serve $MODEL\n        --port $PORT",
            "the line before --port does not end in a backslash",
        ),
        ("    engine: vllm", "    extends: fersh", "did you mean fresh?"),
        ("    engine: vllm", "    extends: fresh", "in a circle"),
        ("    engine: openai", "    engine: openai\n    api_key_env: sk-12345", "not its value"),
        (DEMO, "", "expected the keys study"),
        (DEMO, "study: demo\ndeployments: [a]", "deployments: expected keys and values"),
    ],
)
def test_a_mistake_gets_one_message_with_its_place(read, old, new, message):
    with pytest.raises(DayzeroError) as error:
        read(DEMO.replace(old, new))
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_limits(read):
    laughs = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 39))
    for text, message in [
        (laughs + DEMO, "anchors expand"),
        ("x-0: &a [*a]\n" + DEMO, "anchors expand"),
        (f"x-0: &a {'x' * 500_000}\n{DEMO}    extra_body: {{a: [{'*a, ' * 5000}]}}", "4 MiB"),
        (DEMO.replace("$PORT", "$PORT " + "x" * 70_000), "64 KiB"),
        (DEMO.replace(COMMAND, "true && " * 7000 + COMMAND), "200 pipes"),
        (DEMO.replace(COMMAND, f"{COMMAND}; " * 33), "32 engines"),
        (DEMO + "#" * 2**20, "1 MiB"),
        (DEMO.encode("utf-16"), "not UTF-8"),
        (
            DEMO.replace("rounds: 3", "rounds: 100").replace(
                "{1: 8, 4: 16}", str(dict.fromkeys(range(1, 200), 200))
            ),
            "20,000",
        ),
    ]:
        with pytest.raises(DayzeroError, match=message):
            read(text)


def test_names_keep_their_spelling(read):
    study = read(
        DEMO.replace("fresh:", "0.10:").replace("running:", "no:").replace("study: demo", "study: 3.10")
    )
    assert (study.study, list(study.deployments)) == ("3.10", ["0.10", "no"])


def test_paths_are_relative_to_the_study_and_may_hold_a_tilde(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    assert read(DEMO).locate("my weights") == tmp_path / "my weights"
    assert str(read(DEMO).locate("~/my weights")) == "/home/someone/my weights"


def test_a_variant_changes_flags_without_repeating_the_command(read):
    flags = "{--max-model-len: 1048576, --eager: null, --seqs: 1}"
    variant = f"  long:\n    extends: fresh\n    flags: {flags}\n    cases: {{}}\n"
    long = read(DEMO.replace("$PORT", "$PORT --max-model-len=32768 --eager") + variant).deployments["long"]
    assert long.command.split() == [*COMMAND.split(), "--max-model-len", "1048576", "--seqs", "1"]
    assert (long.stated_context, long.matrix) == (1048576, [])


@pytest.mark.parametrize("of_base", ["", "    cases: [other]\n", "    cases: {}\n"])
def test_a_variant_lists_the_studys_cases_whatever_its_base_runs(read, of_base):
    text = DEMO.replace(
        "cases:\n", "cases:\n  other: {input_tokens: 8, output_tokens: 8, requests: {1: 1}}\n"
    )
    text = text.replace("    engine: vllm\n", f"    engine: vllm\n{of_base}")
    assert list(read(text + "  b: {extends: fresh, cases: [short]}").deployments["b"].cases) == ["short"]


def test_jobs_see_the_same_study_as_the_planner(read, tmp_path):
    (tmp_path / "cat.png").write_bytes(b"picture")
    custom = "custom_checks:\n  cat: {group: text, prompt: What is this, media: [cat.png], expect: cat}\n"
    study = read(DEMO + custom)
    copy = Study.model_validate_json(study.model_dump_json(exclude_defaults=True))
    assert keys(copy) == keys(study)
    assert check_key(copy.deployments["fresh"], "text") == check_key(study.deployments["fresh"], "text")


@pytest.mark.parametrize(
    ("flags", "context"),
    [
        ("-c 32768", 32768),
        ("--ctx-size 32768 -np 4", 8192),
        ("-c 32768 --parallel 4 -kvu", 32768),
        ("-np 4", None),
    ],
)
def test_llama_cpp_shares_its_context_among_slots(read, flags, context):
    study = read(
        DEMO.replace("engine: vllm", "engine: llama.cpp").replace(
            COMMAND, f"llama-server -m $MODEL --port $PORT {flags}"
        )
    )
    assert study.deployments["fresh"].stated_context == context


def test_a_key_that_is_removed_stays_removed_in_a_deployment_that_extends_it(read):
    text = DEMO.replace("rounds: 3", "rounds: 2").replace("    engine: vllm", "    engine: vllm\n    rounds:")
    deployments = read(text + "  b: {extends: fresh}\n  c: {extends: running, rounds: null}").deployments
    assert [deployments[name].rounds for name in ("fresh", "b", "c", "running")] == [3, 3, 3, 2]
