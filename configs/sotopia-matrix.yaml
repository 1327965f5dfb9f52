# The SOTOPIA paper's design: every ordered pair of four models on the 450 tasks, 7,200 episodes.
# Two models are served here and two by OpenAI. It has not been run with them.
# The entries under models are the paper's. To replace one, set models.NAME.model. Those that can no
# longer be had have substitutes; substitutes=null brings them back. See docs/presets.md.
tasks: {source: sotopia, split: all}
models:
  gpt-4: {backend: openai, model: gpt-4-0613}
  gpt-3.5: {backend: openai, model: gpt-3.5-turbo}
  llama-2: {backend: vllm, model: meta-llama/Llama-2-70b-chat-hf, tensor_parallel_size: 4}
  mpt: {backend: vllm, model: mosaicml/mpt-30b-chat, tensor_parallel_size: 2}
substitutes:
  terra:
    replaces: gpt-4-0613
    backend: openai
    model: gpt-6.1-terra
    extra_body: {reasoning_effort: none}
  luna:
    replaces: gpt-3.5-turbo
    backend: openai
    model: gpt-6-luna
    extra_body: {reasoning_effort: none}
  qwen-32b: {replaces: mosaicml/mpt-30b-chat, backend: vllm, model: Qwen/Qwen2.5-32B-Instruct}
policies:
  gpt-4: {model: gpt-4}
  gpt-3.5: {model: gpt-3.5}
  llama-2: {model: llama-2}
  mpt: {model: mpt}
pairings: all
judge: {model: gpt-4, max_tokens: 2048}
