import pytest

from dayzero.probes.diagnosis import last_words, likely_cause, root_exception

NCCL = "RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("CUDA error: the provided PTX was compiled with an unsupported toolchain.", "compat folder"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "out of memory"),
        ("ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory", "out of memory"),
        ("vllm: error: unrecognized arguments: --tool-parser=x", "the flag --tool-parser;"),
        ("error: invalid argument: --ctx-sise", "the flag --ctx-sise;"),
        ("vllm serve: error: argument --dtype: invalid choice: 'fp7'", "the value of --dtype"),
        ("ModuleNotFoundError: No module named 'vllm._C'", "module vllm._C is missing"),
        ("bash: line 1: llama-server: command not found", "no program llama-server"),
        ("x: error while loading shared libraries: libgomp.so.1: cannot open", "library libgomp.so.1"),
        ("OSError: [Errno 98] Address already in use", "port is taken"),
        (
            "sglang serve: error: --old was removed in SGLang 1.0; use --new.",
            "--old was removed in SGLang 1.0; use --new",
        ),
        (NCCL, "NCCL_DEBUG=INFO"),
        (f"{NCCL}\nERROR [worker.py:1] CUDA out of memory.\n{NCCL}", "out of memory"),
        (f"WARNING 12-25 Failed to import: No module named 'triton'\n{NCCL}", "NCCL failed"),
    ],
)
def test_names_the_cause(log, expected):
    assert expected in likely_cause(log)


@pytest.mark.parametrize(
    "log", ["", "INFO vLLM is using nccl==2.28.9\nloading shard 3 of 59", "{x}" * 10**6], ids=len
)
def test_does_not_guess(log):
    assert likely_cause(log) is None


@pytest.mark.parametrize(
    "prefix", ["", "(EngineCore pid=7) ERROR 12-25 10:00:00 [core.py:9] ", "\x1b[36m(Worker)\x1b[0m "]
)
@pytest.mark.parametrize("distance", [35, 130])
def test_finds_the_exception_above_the_noise_of_a_shutdown(prefix, distance):
    lines = [
        "WARNING 12-25 [x.py:1] ImportError: an optional module",
        f"{prefix}Traceback (most recent call last):",
        f"{prefix}    raise KeyError(name)",
        f"{prefix}KeyError: 'layers.0.w13_weight'",
        *['  File "/x/asyncio/runners.py", line 118, in run'] * distance,
        NCCL,
        "(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.",
        "asyncio.exceptions.CancelledError",
    ]
    assert root_exception("\n".join(lines)) == "KeyError: 'layers.0.w13_weight'"
    assert root_exception(lines[0]) is None


# The ends of real logs, of vLLM 0.30.0 and SGLang 1.0.1, shortened.
VLLM_REFUSAL = """\
(APIServer pid=28415) Traceback (most recent call last):
(APIServer pid=28415)     return ModelConfig(
(APIServer pid=28415) pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig
(APIServer pid=28415)   Value error, User-specified max_model_len (999999) is greater than the derived \
max_model_len (max_position_embeddings=8192.0 or model_max_length=None in model's config.json). To allow
(APIServer pid=28415)     For further information visit https://errors.pydantic.dev/2.14/v/value_error
"""
SGLANG_REFUSAL = """\
Traceback (most recent call last):
ValueError: Warning: User-specified context_length (999999) is greater than the derived context_length \
(8192). This may lead to incorrect model outputs or CUDA errors.
"""


@pytest.mark.parametrize("log", [VLLM_REFUSAL, SGLANG_REFUSAL])
def test_a_context_beyond_the_models_is_named_with_both_lengths(log):
    assert "999999 tokens is longer than the model's 8192" in likely_cause(log)
    assert "User-specified" in root_exception(log)[:70]


@pytest.mark.parametrize(
    "noise",
    [
        "[2027-01-01 00:00:00] server_args=ServerArgs(model_path='m', trust_remote_code=True, tp_size=2)",
        "ERROR 12-25 10:00:00 [config.py:33] Failed to import Triton kernels: No module named 'kernels'",
        "Traceback (most recent call last):\nModuleNotFoundError: No module named 'optional'\n[0] go on",
        '(Worker pid=7) ERROR 12-25 10:00:00 [x.py:9]     raise RuntimeError("out of memory")',
    ],
)
def test_settings_code_and_survived_errors_are_no_cause(noise):
    died = f"{noise}\n[2027-01-01 00:00:09 TP1] Traceback (most recent call last):\n"
    assert "some_kernels is missing" in likely_cause(died + "ImportError: No module named 'some_kernels'")
    assert likely_cause(died + "KeyError: 'w13_weight'") is None


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (
            "ValueError: The repository m contains custom code.\nPlease pass `trust_remote_code=True`.",
            "add --trust-remote-code",
        ),
        (
            "ModuleNotFoundError: No module named 'timm'\n\n"
            "The above exception was the direct cause of the following exception:\n\n"
            "Traceback (most recent call last):\nRuntimeError: cannot load the model",
            "timm is missing",
        ),
        ("[rank1]: torch.OutOfMemoryError: CUDA\n[rank0]: TimeoutError: no answer", "out of memory"),
    ],
)
def test_a_cause_is_found_in_later_lines_earlier_links_and_other_workers(log, expected):
    assert expected in likely_cause(log)


def test_the_last_line_is_the_engines_own(tmp_path):
    log = 'shards: 10%\rshards: 40%\n[0] INFO: 127.0.0.1:5 - "GET /health HTTP/1.1" 503\n\n'
    (tmp_path / "server.log").write_text(log)
    assert last_words([tmp_path / "server.log"]) == "shards: 40%"
