# The main table with Qwen2.5-72B, on 16 GPUs of 80 GB. DeepSeek-V3.2 evaluates through its
# endpoint.
# It has not been run with the paper's models.
extends: also/main-qwen
concurrency: 300
models:
  agent: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4, replicas: 3}
  qwen-7b: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct, replicas: 1}
embedder: {replicas: 2, gpu_fraction: 1, max_batch_size: 16}
cluster:
  gpu_memory_gb: 80
  surrogate: {device: gpu, replicas: 1, gpu_fraction: 1, memory_gb: 60}
