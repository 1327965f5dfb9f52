# Compares a linear surrogate with one and two hidden layers.
# It has not been run with the paper's models.
extends: also/base
tasks: {split: hard}
policies:
  also:
    model: agent
    temperature: 0.7
    max_tokens: 4096
    controller: {kind: also, evaluator: deepseek}
grid: {policies.also.controller.surrogate.depth: [0, 1, 2]}
