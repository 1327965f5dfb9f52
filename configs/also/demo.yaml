# ALSO steers one seat of a short episode, with a small model. It needs no GPU, key or data.
#
# Its scores show that the pipeline works, and nothing more.
extends: demo
tasks: {limit: 1}
policies:
  steered:
    model: smol
    max_chars: 160
    controller:
      kind: also
      evaluator: {model: smol, dimensions: [relationship, goal], max_chars: 40, temperature: 0.7}
pairings: [[steered, plain]]
max_turns: 6
