# Steering neither seat, one, or both.
# It has not been run with the paper's models.
extends: also/base
tasks: {split: all}
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
pairings: [[vanilla, vanilla], [also, vanilla], [vanilla, also], [also, also]]
