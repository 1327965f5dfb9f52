# Steering neither seat, one, or both.
# also/base says which models are the paper's, and how to replace them.
extends: also/base
tasks: {split: all}
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
pairings: [[vanilla, vanilla], [also, vanilla], [vanilla, also], [also, also]]
