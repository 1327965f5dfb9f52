# The pipeline on 64 GPUs of 80 GB. A step has work for only 32 GPUs, so both of the paper's
# learning rates are tried at once.
# It has not been run with the paper's models.
#
# For another student of up to 8B, set models.student.model.
#
# 16-gpus.yaml explains the sizes. The student's 64 replicas hold about 5,200 self-play episodes. If
# your account allows fewer open calls than max_concurrency, the job backs off and the GPUs wait.
extends: omega/pipeline
concurrency: 7000
cluster: {gpu_memory_gb: 80}
models:
  expert: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4, replicas: 16}
  student: {backend: vllm, model: mistralai/Mistral-7B-Instruct-v0.1, replicas: 64}
  gpt-3.5: {backend: openai, model: gpt-3.5-turbo, max_concurrency: 2048}
  gpt-4o: {backend: openai, model: gpt-4o, max_concurrency: 1024}
embedder: {device: cpu, replicas: 8}
train: null  # Its one learning_rate cannot stand beside a grid.
stages:
  train:
    train:
      data: ${stages.data.out}
      model: student
      rank: 8
      alpha: 16
      target_modules: all-linear
      grid: {learning_rate: [1e-5, 5e-5]}
      warmup_steps: 60
      workers: 32
      batch_size: 1
      gradient_accumulation: 1
      dtype: float16
      too_long: cut_history
      validation: {kind: loss, every_steps: 200, patience: null}
