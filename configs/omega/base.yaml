# A corpus by the paper's expert. The other presets of the paper extend it. It needs four GPUs, and
# SOTOPIA-pi's dump.rdb in data/.
# It has not been run with the paper's models.
#
# docs/reference/presets.md says which of its models are retired, and how to replace one.
job: corpus
tasks: {source: data/dump.rdb, split: train, per_scenario: 5}
models:
  expert: {backend: vllm, model: Qwen/Qwen2.5-72B-Instruct, tensor_parallel_size: 4}
  student: {backend: vllm, model: mistralai/Mistral-7B-Instruct-v0.1}
  gpt-3.5: {backend: openai, model: gpt-3.5-turbo}
  gpt-4o: {backend: openai, model: gpt-4o}
substitutes:
  # Shut down on 23 October 2026.
  luna:
    replaces: gpt-3.5-turbo
    backend: openai
    model: gpt-6-luna
    extra_body: {reasoning_effort: none}
corpus: {expert: expert}
