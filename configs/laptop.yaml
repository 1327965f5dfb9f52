# The base of the manual's examples: two small models on the CPU, and short episodes.
# It needs no GPU, key or data. Its scores show that a config works, and nothing more.
engine: inline
models:
  small: {backend: local, model: HuggingFaceTB/SmolLM2-135M-Instruct}
  large: {backend: local, model: HuggingFaceTB/SmolLM2-360M-Instruct}
tasks: {limit: 2}
max_turns: 4
