# The protocol of the `sotopia benchmark` command: the 100 hard episodes against Llama 3 70B, judged
# by GPT-4o, with only the tested seat scored. With tasks.split=all, 900 episodes from both seats.
# The partner and the judge are the protocol's. To test your model, set models.tested.model.
# OpenAI shuts GPT-4o down on 14 January 2027: docs/presets.md says how to replace it.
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
