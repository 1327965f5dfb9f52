# The 100 hard episodes against a fixed partner, on two GPUs. The models are our choice.
# It has not been run with its models.
#
# docs/reference/presets.md says which of its models are retired, and how to replace one.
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
