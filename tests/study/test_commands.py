import pytest

from dayzero.redaction import redact, secrets_in
from dayzero.study.command import flag_value, quoting, split, tidy, with_flags


@pytest.mark.parametrize(
    ("command", "setup", "program"),
    [
        ("vllm serve x", "", "vllm"),
        (
            '# note\nexport A="x y:${A:-}"\nunset B C\n\n/env/bin/vllm \\\n serve',
            '# note\nexport A="x y:${A:-}"\nunset B C',
            "/env/bin/vllm",
        ),
        ("A=1 B='2 3' python3 -m x", "\nexport A=1 B='2 3' ", "python3"),
        ("source env/bin/activate && exec vllm serve", "source env/bin/activate ", "vllm"),
    ],
)
def test_setup_lines_are_told_from_the_program(command, setup, program):
    assert split(command) == (setup, program)


def test_spaces_after_a_continuation_are_dropped():
    assert tidy("serve \\  \r\n  --port 1\r\n") == "serve \\\n  --port 1"


def test_only_bare_model_paths_get_quotes():
    command = """# it's $MODEL\nserve $MODEL/a ${MODEL} "$MODEL" '$MODEL' \\$MODEL $MODELS $FLAGS"""
    assert quoting(command, ["MODEL"]) == command.replace("$MODEL/a ${MODEL}", '"$MODEL"/a "${MODEL}"')


def test_flags_are_replaced_whole():
    command = 'serve --max_len 5 --max-len-x 6 --config \'{"a": 1,\n "b": 2}\' \\\n --last'
    changed = with_flags(command, {"--max-len": 7, "--config": '{"it\'s": "\\n"}'})
    assert changed == "serve --max-len 7 --max-len-x 6 --config '{\"it'\\''s\": \"\\n\"}' \\\n --last"
    assert flag_value(changed, "--max-len") == "7"
    assert flag_value(changed, "--last") is None


@pytest.mark.parametrize(
    "text",
    [
        "serve --api-key s3cret-value --port 1",
        "serve --api-key='s3cret-value'",
        "serve --admin-api-key \\\n  s3cret-value",
        'export HF_TOKEN="s3cret-value"',
        "AWS_SECRET_ACCESS_KEY=s3cret-value serve",
        '--config \'{"password": "s3cret-value"}\'',
        "https://me:s3cret-value@example.org/",
        "-H 'Authorization: Bearer s3cret-value'",
    ],
)
def test_secrets_are_found_and_masked(text):
    assert secrets_in(text) == {"s3cret-value"}
    assert redact(text) == text.replace("s3cret-value", "[redacted]")


def test_ordinary_flags_are_no_secrets():
    text = (
        "serve --max-num-batched-tokens 2048 --tokenizer /x --api-key $KEY --eos-token END --api-key-file f"
    )
    assert redact(text) == text
