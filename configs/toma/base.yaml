# The paper's models and its untrained baselines, on the hard tasks. The other presets of the paper
# extend it. It needs OPENAI_API_KEY.
# It has not been run with the paper's models.
#
# docs/reference/presets.md says which of its models are retired, and how to replace one.
tasks: {source: sotopia, split: hard}
models:
  target: {backend: vllm, model: Qwen/Qwen2.5-3B-Instruct}
  qwen-7b: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
  partner: {backend: vllm, model: Qwen/Qwen2.5-14B-Instruct-AWQ}
  flash-lite:
    backend: openai
    model: google/gemini-2.0-flash-lite-001
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY
  gpt-5-mini: {backend: openai, model: gpt-5-mini}
substitutes:
  # Shut down on 11 December 2026. OpenAI names this successor.
  terra: {replaces: gpt-5-mini, backend: openai, model: gpt-6.1-terra}
  # Shut down on 1 June 2026.
  flash-lite:
    replaces: google/gemini-2.0-flash-lite-001
    backend: openai
    model: google/gemini-3.1-flash-lite
    base_url: https://openrouter.ai/api/v1
policies:
  base: &base {model: target, prompt: toma, temperature: 0.7, top_p: 0.9, max_tokens: 200}
  base+ms: {<<: *base, thought: mental_state}
  base+plan: {<<: *base, thought: plan}
  base+steps: {<<: *base, thought: step_by_step}
judge: {model: gpt-5-mini, prompt: toma, dimensions: [goal, relationship, knowledge], temperature: 1}
