# The pipeline on one GPU of 80 GB. The expert is too large for it, and needs OPENROUTER_API_KEY.
# It has not been run with the paper's models.
extends: omega/pipeline
concurrency: 400
cluster: {gpu_memory_gb: 80}
models:
  expert:
    backend: openai
    model: qwen/qwen-2.5-72b-instruct
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY
train: {batch_size: 8, gradient_accumulation: 4}
