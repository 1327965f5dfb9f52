# The six ordered pairs of three models, plain and with both seats steered. Seat 0's scores count.
# It has not been run with the paper's models.
extends: also/base
tasks: {tested_seat: 0}
policies:
  deepseek: &deepseek {model: deepseek, temperature: 0.7, max_tokens: 4096}
  qwen: &qwen {model: qwen-72b, temperature: 0.7, max_tokens: 4096}
  mini: &mini {model: gpt-4o-mini, temperature: 0.7, max_tokens: 4096}
  deepseek+also: {<<: *deepseek, controller: {kind: also, evaluator: deepseek}}
  qwen+also: {<<: *qwen, controller: {kind: also, evaluator: deepseek}}
  mini+also: {<<: *mini, controller: {kind: also, evaluator: deepseek}}
pairings:
  - [deepseek, qwen]
  - [deepseek+also, qwen+also]
  - [deepseek, mini]
  - [deepseek+also, mini+also]
  - [qwen, deepseek]
  - [qwen+also, deepseek+also]
  - [qwen, mini]
  - [qwen+also, mini+also]
  - [mini, deepseek]
  - [mini+also, deepseek+also]
  - [mini, qwen]
  - [mini+also, qwen+also]
