# The whole loop with a 135M model, from lookahead to evaluation. It needs no GPU, key or data.
#
# Its scores show that the pipeline works, and nothing more.
models:
  smol: {backend: local, model: HuggingFaceTB/SmolLM2-135M-Instruct}
policies:
  base: &base {model: smol, prompt: toma, temperature: 0.7, top_p: 0.9, max_chars: 80}
action_types: [speak]
stages:
  episodes:
    tasks: {per_scenario: 1, limit: 6}
    max_turns: 3
  lookahead:
    lookahead:
      source: ${stages.episodes.out}
      per_scenario: 1
      target: {model: smol, max_chars: 80}
      thought: {max_chars: 160}
      judge: {model: smol, max_chars: 20}
      utterances: 1
      horizon: 1
      threshold: 0
  data:
    export: {source: "${stages.lookahead.out}"}
  train:
    train:
      data: ${stages.data.out}
      model: smol
      rank: 8
      alpha: 16
      learning_rate: 1e-3
      warmup_steps: 1
      epochs: 1
      gradient_accumulation: 1
      validation: {kind: loss, held_out: 0.3, checks: 4}
  evaluate:
    tasks: {scenarios: [missing-film-credit], limit: 1}
    max_turns: 2
    policies:
      base: &thinking {<<: *base, thought: {max_chars: 160}}
      tuned: {<<: *thinking, adapter: "${stages.train.out}"}
    pairings: [[tuned, base], [base, tuned]]
    judge: {model: smol, prompt: toma, dimensions: [goal], temperature: 1, max_chars: 20}
