# Looks ahead, exports, trains, and evaluates against Base and Base+MS. It also needs
# OPENROUTER_API_KEY, SOTOPIA-pi's dump.rdb in data/, and its episodes imported to runs/sotopia-pi.
# It has not been run with the paper's models.
#
# To import them: duologue import sotopia_pi_episodes.jsonl --out runs/sotopia-pi
extends: toma/base
lookahead:
  source: runs/sotopia-pi
  target: target
  partner: partner
  judge: flash-lite
  exclude: ["${train.validation.tasks}"]
train:
  model: target
  validation:
    kind: conversation
    judge: partner
    tasks: {source: data/dump.rdb, split: train, per_scenario: 1, limit: 20}
stages:
  lookahead: {}
  data: {export: {source: "${stages.lookahead.out}"}}
  train: {train: {data: "${stages.data.out}"}}
  evaluate:
    policies:
      base+plan: null
      base+steps: null
      toma:
        model: target
        prompt: toma
        temperature: 0.7
        top_p: 0.9
        max_tokens: 200
        thought: mental_state
        adapter: ${stages.train.out}
