study: fp8-cache
title: Is an FP8 KV cache worth it for questions about documents?
goal:
  case: docs
  ttft_ms: 200.0
  tpot_ms: 30.0
  demand: 500.0
price:
  gpu_hour: 3.0
  currency: USD
report:
  text: source/fp8-cache.md
model:
  repo: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
expect:
  accelerator: nvidia
  count: 1
rounds: 2
cases:
  short:
    input_tokens: 512
    output_tokens: 16
    requests:
      1: 16
  summaries:
    input_tokens: 4k
    output_tokens: 96
    requests:
      32: 96
  docs:
    input_tokens: 4k
    output_tokens: 16
    requests:
      1: 24
      4: 48
      12: 96
checks:
- fidelity
fidelity:
  reference: bf16
  top: 10
telemetry_interval: 2
deployments:
  bf16:
    engine: vllm
    env:
      VLLM_USE_FLASHINFER_SAMPLER: '0'
      VLLM_USE_DEEP_GEMM: '0'
      VLLM_WORKER_MULTIPROC_METHOD: fork
    command: |
      vllm serve $MODEL --host $HOST --port $PORT --max-model-len 8192 --max-num-seqs 64 \
        --kv-cache-memory-bytes 2G --gpu-memory-utilization 0.1 --cudagraph-capture-sizes 1 2 4 8 16 24 32 48 64
  fp8:
    extends: bf16
    flags:
      --kv-cache-dtype: fp8
