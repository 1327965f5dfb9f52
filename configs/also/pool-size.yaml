# Pools of 6, 12, 24 and 48 strategies.
# It has not been run with the paper's models.
extends: also/base
policies:
  also:
    model: agent
    temperature: 0.7
    max_tokens: 4096
    controller: {kind: also, evaluator: deepseek}
grid: {policies.also.controller.strategies: [small, default, double, quadruple]}
