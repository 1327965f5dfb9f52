# The main table on one GPU of 80 GB, which the embedder, the surrogate and the optimiser share.
# DeepSeek-V3.2 plays and evaluates through its endpoint.
# also/base says which models are the paper's, and how to replace them.
extends: also/main
concurrency: 256
models:
  qwen-7b:
    backend: vllm
    model: Qwen/Qwen2.5-7B-Instruct
    gpu_fraction: 0.35
    # An optimiser keeps no transcript in its cache, so the cache need not bound the episodes.
    max_seats: 512
    engine_kwargs: {kv_cache_memory_bytes: 6000000000}
embedder: {gpu_fraction: 0.55, max_batch_size: 8}
cluster:
  gpu_memory_gb: 80
  surrogate: {device: gpu, gpu_fraction: 0.1, memory_gb: 6}
