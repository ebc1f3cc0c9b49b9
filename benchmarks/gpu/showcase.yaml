# README.md in this folder says how to run it.
study: showcase
title: vLLM and SGLang on one GPU, with random weights

model: {path: model}  # from random_llama.py
expect: {accelerator: nvidia, count: 1}
timeouts: {start: 5m, idle: 1m, probe: 1m}

rounds: 3
starts: 3
cases:
  short: {input_tokens: 128, output_tokens: 128, requests: {1: 4, 16: 64, 128: 384}}
  long: {input_tokens: 4k, output_tokens: 128, requests: {8: 24}}
  agent: {turns: 4, system_tokens: 2k, input_tokens: 256, output_tokens: 64, sessions: {8: 16}}
goal: {case: short, ttft_ms: 1000, tpot_ms: 20, demand: 500}
price: {gpu_hour: 3.5}  # an example price
checks: [fidelity]
fidelity: {long_tokens: 2k, concurrency: 8}

deployments:
  vllm:
    engine: vllm
    env: {VLLM_USE_FLASHINFER_SAMPLER: 0, VLLM_WORKER_MULTIPROC_METHOD: fork}
    command: |
      vllm serve $MODEL --host $HOST --port $PORT --attention-backend TRITON_ATTN \
        --max-model-len 8192 --cudagraph-capture-sizes 1 8 16 32 64 128 \
        --kv-cache-memory-bytes 16G --gpu-memory-utilization 0.4 --enable-prompt-tokens-details
    sweep: {--max-num-seqs: 16}
  sglang:
    engine: sglang
    env: {SGLANG_IS_FLASHINFER_AVAILABLE: "false", SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK: 1}
    command: |
      export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=file://$(mktemp)  # in place of a port on all interfaces
      python3 -m sglang.launch_server --model-path $MODEL --host $HOST --port $PORT \
        --attention-backend triton --sampling-backend pytorch --disable-prefill-cuda-graph \
        --context-length 8192 --cuda-graph-bs-decode 1 8 16 32 64 128 \
        --max-total-tokens 524288 --enable-metrics --enable-cache-report
  vllm-again:  # a control: the same command, which must not win or lose against itself
    extends: vllm
    checks: []
