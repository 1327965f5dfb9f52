# Four models as the per-turn evaluator, under one judge.
# It has not been run with the paper's models.
extends: also/base
policies:
  by-deepseek:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
  by-gpt-4o:
    <<: *agent
    controller: {kind: also, evaluator: gpt-4o}
  by-gpt-4o-mini:
    <<: *agent
    controller: {kind: also, evaluator: gpt-4o-mini}
  by-qwen-72b:
    <<: *agent
    controller: {kind: also, evaluator: qwen-72b}
