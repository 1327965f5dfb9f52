# Compares the paper's settings, its authors' code, and the literal order of its algorithm.
# It has not been run with the paper's models.
extends: also/base
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
  reference:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, preset: reference}
  literal:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, loop: literal}
