# The pipeline on one GPU of 80 GB. The expert is too large for it, and needs OPENROUTER_API_KEY.
# It has not been run with the paper's models.
#
# The sizes are calculated, not measured. A student of 8B takes 16 GB. A batch of 8 x 4,096 tokens
# takes up to 9 GB of checkpointed activations, and 20 GB of logits and their gradients. So a step's
# 32 examples are taken as 4 batches of 8.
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
