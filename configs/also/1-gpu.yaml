# The main table on one GPU of 80 GB. DeepSeek-V3.2 plays and evaluates through its endpoint.
# It has not been run with the paper's models.
#
# The embedder, the surrogate and the optimiser share the GPU.
#
# The sizes are calculated, not measured. The embedder's weights take 15 GB, and a token in its
# batch about 0.2 MB. So 8 histories of 10,000 tokens take 16 GB more, within its share of 44 GB.
#
# Models that share a GPU load one at a time and have a fixed kv_cache_memory_bytes, since engines
# that load together count each other's memory (https://github.com/vllm-project/vllm/issues/55827).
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
