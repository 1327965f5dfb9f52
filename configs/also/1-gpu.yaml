# The main table on one GPU of 80 GB. DeepSeek-V3.2 plays and evaluates through its endpoint.
# It has not been run with the paper's models.
#
# The embedder, the surrogate and the optimiser share the GPU.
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
