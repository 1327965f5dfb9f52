# A linear surrogate, and one and two hidden layers.
# also/base says which models are the paper's, and how to replace them.
extends: also/base
tasks: {split: hard}
policies:
  also:
    model: agent
    temperature: 0.7
    max_tokens: 4096
    controller: {kind: also, evaluator: deepseek}
grid: {policies.also.controller.surrogate.depth: [0, 1, 2]}
