# Transfer, first step: play the seven training scenarios. Then fit and save the surrogate:
#   duologue run also/transfer-train job=surrogate
# also/base says which models are the paper's, and how to replace them.
extends: also/base
out: runs/also-transfer-train
tasks:
  split: hard
  scenarios:
    - craigslist_bargains_00000
    - craigslist_bargains_00002
    - donate_funds
    - game_winning
    - join_trip
    - revenge_plot
    - share_stuff
policies:
  also:
    <<: &agent {model: agent, temperature: 0.7, max_tokens: 4096}
    controller: {kind: also, evaluator: deepseek}
pairings: [[also, also]]
