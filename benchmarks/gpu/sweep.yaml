study: sweep
model: {path: model}
expect: {accelerator: nvidia, count: 1}
rounds: 3
starts: 3
cases:
  chat: {input_tokens: 256, output_tokens: 128, requests: {32: 96, 128: 256}}
goal: {case: chat, ttft_ms: 1000, tpot_ms: 12, demand: 300, finalists: 1}
price: {gpu_hour: 3.5}
checks: [fidelity]
gates: [fidelity]
fidelity: {long_tokens: 2k, concurrency: 8}
deployments:
  vllm:
    engine: vllm
    env: {VLLM_USE_FLASHINFER_SAMPLER: 0, VLLM_WORKER_MULTIPROC_METHOD: fork}
    command: |
      vllm serve $MODEL --host $HOST --port $PORT --attention-backend TRITON_ATTN --max-num-seqs 32 \
        --max-model-len 8192 --cudagraph-capture-sizes 1 8 16 32 64 128 \
        --kv-cache-memory-bytes 16G --gpu-memory-utilization 0.4 --enable-prompt-tokens-details
    sweep: {--max-num-seqs: [64, 128]}
