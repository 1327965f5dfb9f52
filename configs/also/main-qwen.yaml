# The main table, with Qwen2.5-72B on both seats.
# It has not been run with the paper's models.
extends: also/main
models:
  agent: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4}
