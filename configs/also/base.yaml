# The paper's models and its Vanilla baseline, on the 14 hard scenarios. The other presets of the
# paper extend it. It needs OPENROUTER_API_KEY, OPENAI_API_KEY, and GPUs for the embedder and each
# vllm model.
# It has not been run with the paper's models.
#
# models.deepseek-api.model changes both the players and the evaluator, while models.agent.model and
# models.deepseek.model change one each.
# docs/reference/presets.md says which of its models are retired, and how to replace one.
tasks: {source: sotopia, split: hard-14}
models:
  # The players (agent) and the evaluator (deepseek) both follow this entry. Set theirs to change one.
  deepseek-api:
    backend: openai
    model: deepseek/deepseek-v3.2
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY
  agent: &deepseek
    backend: openai
    model: ${models.deepseek-api.model}
    base_url: ${oc.select:models.deepseek-api.base_url,null}
    api_key_env: ${oc.select:models.deepseek-api.api_key_env,null}
  deepseek: *deepseek
  qwen-72b: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4}
  qwen-7b: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
  gpt-4o: {backend: openai, model: gpt-4o}
  gpt-4o-mini: {backend: openai, model: gpt-4o-mini}
embedder: {model: Qwen/Qwen3-Embedding-8B, device: gpu}
policies:
  vanilla: {model: agent, temperature: 0.7, max_tokens: 4096}
judge: {model: gpt-4o}
