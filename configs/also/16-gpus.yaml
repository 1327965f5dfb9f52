# The main table with Qwen2.5-72B, on 16 GPUs of 80 GB. DeepSeek-V3.2 evaluates through its
# endpoint.
# It has not been run with the paper's models.
#
# The sizes are calculated, not measured. One player's side of an episode takes about 2,500 tokens
# of KV cache, so a replica of the 72B model on 4 GPUs holds about 150 sides, or 75 self-play
# episodes. A job starts no more than fit, so concurrency need only be above that, with room for
# judgings.
#
# In a turn, the 72B agent reads and writes about 570 uncached tokens, and the 8B embedder about
# 1,000. That is 5 to 1 in arithmetic, and their GPUs are 6 to 1.
#
# No model takes a share of a GPU, since Ray may put two shares on two GPUs and leave too few whole
# ones. If Ray scatters the one-GPU replicas, a replica of the agent spans two nodes and is slower.
# `ray list placement-groups --detail` shows this.
extends: also/main-qwen
concurrency: 300
models:
  agent: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4, replicas: 3}
  qwen-7b: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct, replicas: 1}
embedder: {replicas: 2, gpu_fraction: 1, max_batch_size: 16}
cluster:
  gpu_memory_gb: 80
  surrogate: {device: gpu, replicas: 1, gpu_fraction: 1, memory_gb: 60}
