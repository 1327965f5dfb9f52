# The 450 official tasks in self-play on one GPU, judged through OpenAI's API. The models are our
# choice.
# It has not been run with its models.
#
# docs/reference/presets.md says which of its models are retired, and how to replace one.
tasks: {source: sotopia, split: all}
models:
  qwen: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct, replicas: 1}
  gpt-4o: {backend: openai, model: gpt-4o, api_key_env: OPENAI_API_KEY}
policies:
  plain: {model: qwen}
pairings: self
judge: {model: gpt-4o}
