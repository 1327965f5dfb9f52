# The ToMA paper's models and settings, and its baselines that need no training, on the hard tasks.
# The other presets extend this one. It needs OPENAI_API_KEY.
# The entries under models are the paper's. To replace one, set models.NAME.model. Those that can no
# longer be had have substitutes; substitutes=null brings them back. See docs/presets.md.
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
  terra: {replaces: gpt-5-mini, backend: openai, model: gpt-6.1-terra}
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
