# A small model negotiates with a script, and the rules score it. It needs no GPU, key or data.
environment: casino
engine: inline
tasks: {limit: 4}
max_turns: 12
models:
  smol: {backend: local, model: HuggingFaceTB/SmolLM2-360M-Instruct}
policies:
  smol: {model: smol, temperature: 0.7, max_chars: 200}
  conceder: {agent: conceder}
pairings: [[conceder, smol]]
