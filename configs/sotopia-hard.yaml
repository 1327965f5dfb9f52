# The 100 hard episodes: one model in the tested seat, against a fixed partner, on two GPUs.
# The models are our choice, not the paper's. To replace one, set models.NAME.model.
# OpenAI shuts GPT-4o down on 14 January 2027: docs/presets.md says how to replace it.
tasks: {source: sotopia, split: hard-100}
models:
  qwen: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
  llama: {backend: vllm, model: meta-llama/Llama-3.1-8B-Instruct}
  gpt-4o: {backend: openai, model: gpt-4o, api_key_env: OPENAI_API_KEY}
policies:
  tested: {model: qwen}
  partner: {model: llama}
pairings: [[tested, partner]]
judge: {model: gpt-4o}
