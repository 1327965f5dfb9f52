# The pipeline on 16 GPUs of 80 GB.
# It has not been run with the paper's models.
#
# For another student of up to 8B, set models.student.model.
#
# The sizes are calculated, not measured. One player's side of an episode takes about 2,500 tokens
# of KV cache. A replica of the 72B model on 4 GPUs holds about 150 sides, and one of Mistral-7B
# about 160. A self-play episode has two. A job starts no more than fit, so concurrency need only be
# above that, with room for judgings.
extends: omega/pipeline
concurrency: 2000
cluster: {gpu_memory_gb: 80}
models:
  expert: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4, replicas: 4}
  student: {backend: vllm, model: mistralai/Mistral-7B-Instruct-v0.1, replicas: 16}
  gpt-3.5: {backend: openai, model: gpt-3.5-turbo, max_concurrency: 512}
embedder: {device: cpu, replicas: 2}
train: {workers: 16, batch_size: 2}
