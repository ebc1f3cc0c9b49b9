# The start of Mooncake's conversation trace, from FAST25-release/traces in github.com/kvcache-ai/Mooncake.
study: mooncake
model: {path: model}
expect: {accelerator: nvidia, count: 1}
rounds: 1
cases:
  replay: {trace: conversation_trace.jsonl, requests: 120}
deployments:
  vllm:
    engine: vllm
    env: {VLLM_USE_FLASHINFER_SAMPLER: 0, VLLM_WORKER_MULTIPROC_METHOD: fork}
    command: |
      vllm serve $MODEL --host $HOST --port $PORT --attention-backend TRITON_ATTN \
        --max-model-len 32768 --cudagraph-capture-sizes 1 8 16 32 64 128 \
        --kv-cache-memory-bytes 60G --gpu-memory-utilization 0.4 --enable-prompt-tokens-details
