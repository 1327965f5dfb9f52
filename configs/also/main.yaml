# The main table, with DeepSeek-V3.2 on both seats, and a random arm as a further control.
# For its other half, add tasks.split=hard.
# also/base says which models are the paper's, and how to replace them.
extends: also/base
tasks: {split: all}
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
  instinct:
    <<: *agent
    controller: {kind: instinct, evaluator: deepseek}
  opro:
    <<: *agent
    controller: {kind: opro, evaluator: deepseek, optimiser: qwen-7b}
  evoprompt:
    <<: *agent
    controller: {kind: evoprompt, evaluator: deepseek, optimiser: qwen-7b}
  random:
    <<: *agent
    controller: {kind: random}
