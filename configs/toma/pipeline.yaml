# ToMA itself: look ahead, export, train, and evaluate against Base and Base+MS.
# It also needs OPENROUTER_API_KEY, and two files of SOTOPIA-pi: dump.rdb in data/, and
#   duologue import sotopia_pi_episodes.jsonl --out runs/sotopia-pi
# toma/base says which models are the paper's, and how to replace them.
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
