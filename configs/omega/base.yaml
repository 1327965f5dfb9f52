# SOTOPIA-Omega's corpus with the paper's expert. The other presets extend this one.
# It needs SOTOPIA-pi's dump.rdb in data/, and four GPUs.
# The entries under models are the paper's. To replace one, set models.NAME.model. Those that can no
# longer be had have substitutes; substitutes=null brings them back. See docs/presets.md.
# OpenAI shuts GPT-4o down on 14 January 2027, and that page says how to replace it too.
job: corpus
tasks: {source: data/dump.rdb, split: train, per_scenario: 5}
models:
  expert: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4}
  student: {backend: vllm, model: mistralai/Mistral-7B-Instruct-v0.1}
  gpt-3.5: {backend: openai, model: gpt-3.5-turbo}
  gpt-4o: {backend: openai, model: gpt-4o}
substitutes:
  luna:
    replaces: gpt-3.5-turbo
    backend: openai
    model: gpt-6-luna
    extra_body: {reasoning_effort: none}
corpus: {expert: expert}
