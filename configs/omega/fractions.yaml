# One corpus, trained on with a quarter, a half and all of its scenarios.
# It has not been run with the paper's models.
extends: omega/pipeline
stages:
  data: null
  train: null
  quarter-data: {export: {source: "${stages.corpus.out}", fraction: 0.25}}
  quarter-train: {train: {data: "${stages.quarter-data.out}"}}
  half-data: {export: {source: "${stages.corpus.out}", fraction: 0.5}}
  half-train: {train: {data: "${stages.half-data.out}"}}
  all-data: {export: {source: "${stages.corpus.out}", fraction: 1}}
  all-train: {train: {data: "${stages.all-data.out}"}}
  evaluate: null
  results:
    tasks: {source: sotopia, split: all, per_scenario: null}
    repeats: 3
    judge: {model: gpt-4o}
    policies:
      gpt-3.5: null
      quarter: {model: student, adapter: "${stages.quarter-train.out}"}
      half: {model: student, adapter: "${stages.half-train.out}"}
      all: {model: student, adapter: "${stages.all-train.out}"}
