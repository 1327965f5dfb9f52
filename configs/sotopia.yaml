# The 450 official tasks in self-play on one GPU, judged through OpenAI's API.
# The models are our choice, not the paper's. To replace one, set models.NAME.model.
# OpenAI shuts GPT-4o down on 14 January 2027: docs/presets.md says how to replace it.
tasks: {source: sotopia, split: all}
models:
  qwen: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct, replicas: 1}
  gpt-4o: {backend: openai, model: gpt-4o, api_key_env: OPENAI_API_KEY}
policies:
  plain: {model: qwen}
pairings: self
judge: {model: gpt-4o}
