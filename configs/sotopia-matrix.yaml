# The SOTOPIA paper's design: every ordered pair of four models on the 450 tasks, or 7,200 episodes.
# It has not been run with the paper's models.
#
# Two models are served here and two by OpenAI.
# docs/reference/presets.md says which of its models are retired, and how to replace one.
tasks: {source: sotopia, split: all}
models:
  gpt-4: {backend: openai, model: gpt-4-0613}
  gpt-3.5: {backend: openai, model: gpt-3.5-turbo}
  llama-2: {backend: vllm, model: meta-llama/Llama-2-70b-chat-hf, tensor_parallel_size: 4}
  mpt: {backend: vllm, model: mosaicml/mpt-30b-chat, tensor_parallel_size: 2}
substitutes:
  # Shut down on 23 October 2026.
  terra:
    replaces: gpt-4-0613
    backend: openai
    model: gpt-6.1-terra
    extra_body: {reasoning_effort: none}
  # Shut down on 23 October 2026.
  luna:
    replaces: gpt-3.5-turbo
    backend: openai
    model: gpt-6-luna
    extra_body: {reasoning_effort: none}
  # vLLM supported MPT until 0.28.
  qwen-32b: {replaces: mosaicml/mpt-30b-chat, backend: vllm, model: Qwen/Qwen2.5-32B-Instruct}
policies:
  gpt-4: {model: gpt-4}
  gpt-3.5: {model: gpt-3.5}
  llama-2: {model: llama-2}
  mpt: {model: mpt}
pairings: all
judge: {model: gpt-4, max_tokens: 2048}
