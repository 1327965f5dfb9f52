# Twelve strategies from 2, 4 and 6 families.
# It has not been run with the paper's models.
extends: also/base
policies:
  families-2:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek, strategies: two-families}
  families-4:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, strategies: four-families}
  families-6:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, strategies: default}
