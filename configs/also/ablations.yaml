# The four ablations, both readings of "no smoothing", and plain EXP3. With 13 arms and 10 steps,
# EXP3 is the same as a random strategy.
# It has not been run with the paper's models.
extends: also/base
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
  no-exp3:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, selection: epsilon_greedy}
  no-smoothing:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, decay: 1}
  no-memory:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, decay: 0}
  no-context:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, context: false}
  no-surrogate:
    <<: *agent
    controller: {kind: also, evaluator: deepseek, surrogate: none}
  exp3:
    <<: *agent
    controller: {kind: exp3, evaluator: deepseek}
