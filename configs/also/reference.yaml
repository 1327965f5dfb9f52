# The paper's settings against those of the authors' code, and against the paper's literal order.
# also/base says which models are the paper's, and how to replace them.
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
