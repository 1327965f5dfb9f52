# 6, 12, 24 and 48 strategies.
# also/base says which models are the paper's, and how to replace them.
extends: also/base
policies:
  also:
    model: agent
    temperature: 0.7
    max_tokens: 4096
    controller: {kind: also, evaluator: deepseek}
grid: {policies.also.controller.strategies: [small, default, double, quadruple]}
