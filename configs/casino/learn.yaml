# A small model is tuned on its own better negotiations. On held-out tasks, it is then compared with
# its base and with a control tuned on random ones. It needs no GPU, key or data.
environment: {kind: casino, vary: true, talk: false}
engine: inline
max_turns: 6
models:
  smol: {backend: local, model: HuggingFaceTB/SmolLM2-135M-Instruct, max_batch_size: 16}
policies:
  conceder: {agent: conceder}
pairings: {against: conceder}
export: {source: "${stages.play.out}", top: 0.25, min_score: 6}
train:
  model: smol
  rank: 8
  alpha: 16
  learning_rate: 5e-4
  warmup_steps: 2
  epochs: 3
  batch_size: 4
  gradient_accumulation: 1
  validation: {kind: none, checks: 3}
stages:
  play:
    tasks: {split: train, limit: 24}
    repeats: 8
    # At the usual temperature it nearly always walks away, which leaves nothing to learn from.
    policies: {explorer: {model: smol, temperature: 2}}
  best: {export: {choose: best}}
  random: {export: {choose: random}}
  tuned: {train: {data: "${stages.best.out}"}}
  control: {train: {data: "${stages.random.out}"}}
  evaluate:
    tasks: {split: test, limit: 30}
    policies:
      base: {model: smol, temperature: 0.7}
      tuned: {model: smol, temperature: 0.7, adapter: "${stages.tuned.out}"}
      control: {model: smol, temperature: 0.7, adapter: "${stages.control.out}"}
