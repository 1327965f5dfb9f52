# Transfer, last step: the seven other hard scenarios, with the surrogate of also/transfer-train.
# It has not been run with the paper's models.
extends: also/base
tasks:
  split: hard
  scenarios:
    - craigslist_bargains_00003
    - craigslist_bargains_00007
    - divide_items
    - sell_item
    - share_blanket
    - sleep_arrangement
    - unwelcome_guest
policies:
  scratch:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
  zero-shot:
    <<: *agent
    controller:
      kind: also
      transfer: {path: runs/also-transfer-train/surrogates/surrogate.safetensors, mode: zero_shot}
  fine-tune:
    <<: *agent
    controller:
      kind: also
      evaluator: deepseek
      transfer: {path: "${policies.zero-shot.controller.transfer.path}", mode: fine_tune}
