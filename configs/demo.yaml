# A small model plays and judges two short bundled episodes. It needs no GPU, key or data.
#
# Its scores show that the pipeline works, and nothing more.
tasks: {source: bundled, limit: 2}
models:
  smol: {backend: local, model: HuggingFaceTB/SmolLM2-360M-Instruct}
policies:
  plain: {model: smol, max_chars: 160}
# At the usual temperature of 0, a judge this small gives one score to everything.
judge: {model: smol, max_chars: 40, temperature: 0.7}
max_turns: 4
# Given all five, a model this small picks among them almost at random.
action_types: [speak]
