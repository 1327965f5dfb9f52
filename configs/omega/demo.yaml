# A 360M model writes scenarios, and a 135M one plays a corpus of them and trains on it. It needs no
# GPU, key or data.
#
# Its scores show that the pipeline works, and nothing more.
models:
  smol: {backend: local, model: HuggingFaceTB/SmolLM2-135M-Instruct}
  writer: {backend: local, model: HuggingFaceTB/SmolLM2-360M-Instruct}
# Models this small often break the rules, so go on with what they give.
max_tries: 6
max_failed: 0.5
stages:
  scenarios:
    scenarios:
      writer: {model: writer, max_chars: 80}
      topics: [sharing a kitchen, a late repayment, planning a trip]
      count: 3
      pairs: 1
      avoid: [bundled]
  corpus:
    tasks: {source: "${stages.scenarios.out}"}
    action_types: [speak, leave]
    max_turns: 3
    corpus:
      expert: {model: smol, max_chars: 40, temperature: 0.7}
      rater: {model: smol, max_chars: 15}
      restyler: {model: smol, max_chars: 80}
      variant: no_filter
      native_turns: 2
      samples: 1
      max_matters: 1
  data:
    export: {source: "${stages.corpus.out}"}
  train:
    train:
      data: ${stages.data.out}
      model: smol
      rank: 8
      alpha: 16
      target_modules: all-linear
      learning_rate: 1e-3
      warmup_steps: 1
      epochs: 1
      gradient_accumulation: 1
      validation: {kind: loss, held_out: 0.2, checks: 2}
