# The main table with Qwen2.5-72B, on 64 GPUs of 80 GB. DeepSeek-V3.2 evaluates through its
# endpoint.
# It has not been run with the paper's models.
#
# 16-gpus.yaml explains the sizes and the placement. The 13 replicas hold about 1,000 self-play
# episodes. If your account allows fewer open calls than max_concurrency, the job backs off and the
# GPUs wait.
extends: also/main-qwen
concurrency: 1300
models:
  agent: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4, replicas: 13}
  qwen-7b: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct, replicas: 2}
  deepseek:
    backend: openai
    model: ${models.deepseek-api.model}
    base_url: ${oc.select:models.deepseek-api.base_url,null}
    api_key_env: ${oc.select:models.deepseek-api.api_key_env,null}
    max_concurrency: 1024
embedder: {replicas: 8, gpu_fraction: 1, max_batch_size: 16}
cluster:
  gpu_memory_gb: 80
  surrogate: {device: gpu, replicas: 2, gpu_fraction: 1, memory_gb: 60}
