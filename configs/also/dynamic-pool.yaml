# The fixed pool against one whose worst arm is rewritten during the episode.
# also/base says which models are the paper's, and how to replace them.
extends: also/base
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
  dynamic:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, dynamic: qwen-72b}
