# The main table with DeepSeek-V3.2 in both seats, and a random strategy as a further control. For
# the table's other half, add tasks.split=hard.
# It has not been run with the paper's models.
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
