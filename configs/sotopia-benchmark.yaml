# The protocol of the `sotopia benchmark` command: the 100 hard episodes against Llama 3 70B, judged
# by GPT-4o. To test your model, set models.tested.model.
# It has not been run with its models.
#
# Only the tested seat is scored. tasks.split=all gives 900 episodes from both seats.
# docs/reference/presets.md says which of its models are retired, and how to replace one.
tasks: {source: sotopia, split: hard-100}
models:
  tested: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
  partner: {backend: vllm, model: meta-llama/Meta-Llama-3-70B-Instruct, tensor_parallel_size: 4}
  gpt-4o: {backend: openai, model: gpt-4o}
policies:
  tested: {model: tested}
  partner: {model: partner}
pairings: {against: partner}
judge: {model: gpt-4o}
