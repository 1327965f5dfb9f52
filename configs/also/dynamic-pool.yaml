# Compares fixed strategies with a pool whose worst one is rewritten during the episode.
# It has not been run with the paper's models.
extends: also/base
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
  dynamic:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, dynamic: qwen-72b}
