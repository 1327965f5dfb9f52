# The main table, with Qwen2.5-72B on both seats.
# also/base says which models are the paper's, and how to replace them.
extends: also/main
models:
  agent: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4}
