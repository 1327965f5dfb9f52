# Transfer, first step: plays the seven training scenarios. Run it again with job=surrogate to fit
# and save the surrogate.
# It has not been run with the paper's models.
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
