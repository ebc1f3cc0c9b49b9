"""The llama.cpp lines are from real starts. The others follow the format strings in the engines' source."""

import pytest

from dayzero.engines.registry import ENGINES
from dayzero.engines.start_logs import Compilations
from dayzero.records.starts import LogFacts

VLLM = """\
\x1b[0;36m(Worker_TP0 pid=11)\x1b[0;0m INFO 12-25 10:00:01 Loading weights took 60.00 seconds
(Worker_TP0 pid=11) shards:  50%(Worker_TP1 pid=12) INFO 12-25 10:00:01 Loading weights took 61.00 seconds
(Worker_TP0 pid=11) INFO 12-25 10:00:05 [default_loader.py:430] Loading weights took 2.50 seconds
(Worker_TP0 pid=11) INFO 12-25 10:00:06 Model loading took 7.9 GiB memory and 70.438900 seconds
(Worker_TP0 pid=11) INFO 12-25 10:00:30 [monitor.py:53] torch.compile took 20.25 s in total
(Worker_TP0 pid=11) INFO torch.compile and initial profiling/warmup run together took 4.00 s in total
(EngineCore_DP0 pid=9) INFO GPU KV cache size: 1,619,808 tokens, Maximum concurrency for 8,192 tokens
(EngineCore_DP1 pid=10) INFO GPU KV cache size: 1,619,792 tokens, Maximum concurrency for 8,192 tokens
(Worker_TP0 pid=11) INFO 12-25 10:00:50 Graph capturing finished in 9 secs, took 0.62 GiB
(Worker_TP1 pid=12) INFO 12-25 10:00:50 Graph capturing finished in 8 secs, took 0.62 GiB
"""
SGLANG = """\
[2026-12-25 10:00:00] server_args=ServerArgs(max_total_tokens=None, chunked_prefill_size=8192)
[2026-12-25 10:00:01 DP0 TP0 EP0] Load weight end. elapsed=100.00 s, type=Main, avail mem=29.01 GB.
[2026-12-25 10:00:02 DP0 TP1 EP1] Load weight end. elapsed=101.00 s, type=Main, avail mem=29.01 GB.
[2026-12-25 10:00:09 DP0 TP0 EP0] Load weight end. elapsed=2.34 s, type=Draft, avail mem=28.01 GB.
[2026-12-25 10:00:20 DP0 TP0 EP0] Capture target prefill CUDA graph end. elapsed=3.50 s, mem usage=0.2 GB
[2026-12-25 10:00:46 DP0 TP0 EP0] Capture target decode NPU graph end. bs=[1, 2], elapsed=25.34 s, mem
[2026-12-25 10:00:46 DP0 TP1 EP1] Capture cuda graph end. Time elapsed: 26.00 s. mem usage=1.20 GB.
[2026-12-25 10:00:47 DP0 TP0 EP0] max_total_num_tokens=1126734, chunked_prefill_size=8192
"""
LLAMA = """\
0.59.008.687 I srv    load_model: loading model 'SmolLM2-135M-Instruct-Q8_0.gguf'
{loading}
\x1b[0m\x1b[34m1.00.414.687\x1b[0m W common_init_from_params: warming up the model with an empty run
1.00.459.387 I srv    load_model: initializing slots, n_slots = 2
1.00.508.387 I slot   load_model: id  0 | task -1 | new slot, n_ctx = 2048
1.00.508.389 I slot   load_model: id  1 | task -1 | new slot, n_ctx = 2048
"""
SEPARATE_CACHES = "W srv init: --cache-idle-slots requires --kv-unified, disabling"


@pytest.fixture
def read(tmp_path):
    def read(engine, text):
        (tmp_path / "server.log").write_bytes(b"\xff\n" + text.encode())
        facts = ENGINES[engine].start_log.read(tmp_path / "server.log")
        return tuple(LogFacts(**facts).model_dump(exclude={"chosen"}).values())

    return read


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_ranks_steps_add_up_and_the_slowest_rank_counts(read, line_end):
    assert read("vllm", VLLM.replace("\n", line_end)) == (62.5, 24.25, 9, 1_619_792)
    assert read("sglang", SGLANG.replace("\n", line_end)) == (102.34, None, 28.84, 1_126_734)


@pytest.mark.parametrize(
    ("lines", "tokens"),
    [
        (SEPARATE_CACHES, 4096),
        ("I srv main: n_parallel is set to auto, using n_parallel = 4 and kv_unified = true", 2048),
        ("I llama_context: n_ctx         = 8192\nI llama_context: n_ctx         = 4096", 4096),
        (f"W the slot context (4096) exceeds the training context of the model\n{SEPARATE_CACHES}", None),
        ("", None),
    ],
)
def test_llama_cpps_slots_add_up_only_if_each_has_its_own_cache(read, lines, tokens):
    assert read("llama.cpp", LLAMA.format(loading=lines)) == (1.406, None, None, tokens)


def test_what_a_log_does_not_say_is_unknown(read, tmp_path):
    assert read("openai", VLLM) == read("vllm", SGLANG) == read("llama.cpp", "") == (None,) * 4
    assert ENGINES["vllm"].start_log.read(tmp_path / "absent.log") == {}


@pytest.mark.parametrize(
    ("engine", "log", "chosen"),
    [
        (
            "vllm",
            "INFO Chunked prefill is enabled with max_num_batched_tokens=8192.\n"
            "INFO Initializing a V1 LLM engine (v0.30.0) with config: model='m', dtype=torch.bfloat16,\n"
            "INFO Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN'].\n"
            "INFO Using 'MARLIN' NvFp4 MoE backend out of potential backends: ['MARLIN'].",
            ["bfloat16", "FLASH_ATTN", "MARLIN", "8192"],
        ),
        (
            "sglang",
            "Attention backend not specified. Use fa3 backend by default.\n"
            "KV Cache is allocated. dtype: torch.float8_e4m3fn, #tokens: 1126734, K size: 9.00 GB\n"
            "max_total_num_tokens=1126734, chunked_prefill_size=8192, max_prefill_tokens=16384, "
            "max_running_requests=48, context_len=4096",
            ["float8_e4m3fn", "fa3", "8192", "48"],
        ),
        (
            "llama.cpp",
            "I srv main: n_parallel is set to auto, using n_parallel = 4 and kv_unified = true",
            ["4"],
        ),
    ],
)
def test_what_an_engine_chose(tmp_path, engine, log, chosen):
    (tmp_path / "server.log").write_text(log)
    assert list(ENGINES[engine].start_log.read(tmp_path / "server.log")["chosen"].values()) == chosen


@pytest.mark.parametrize(
    ("engine", "line", "counts"),
    [
        (
            "vllm",
            "WARNING Triton kernel JIT compilation during inference: _fwd_kernel. This causes",
            [0, 1, 2],
        ),
        ("sglang", "Triton kernel '_fwd_kernel' took 1.31 s to compile after serving started.", [0, 1, 2]),
        ("openai", "JIT compilation during inference", [0, 0, 0]),
    ],
)
def test_only_compilations_from_now_on_are_counted(tmp_path, engine, line, counts):
    log = tmp_path / "server.log"
    log.write_text(f"{line}\n")
    compilations, seen = Compilations(ENGINES[engine].start_log, tmp_path), []
    for _ in counts:
        seen.append(compilations.count())
        with log.open("ab") as file:
            file.write(b"\xff\n" + line.encode() + b"\n")
    assert seen == counts
