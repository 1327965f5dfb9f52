# The main table on all 450 tasks: Base, Base+MS, FT+Uttr, FT+MS and ToMA, and three controls.
# It has not been run with the paper's models.
#
# For another base model, set models.target.model.
extends: toma/pipeline
stages:
  lookahead: null
  data: null
  train: null
  toma: {lookahead: {}}
  toma-data: {export: {source: "${stages.toma.out}"}}
  toma-train: {train: {data: "${stages.toma-data.out}"}}
  ft-ms-data: {export: {source: "${stages.toma.out}", variant: mental-state}}
  ft-ms-train: {train: {data: "${stages.ft-ms-data.out}"}}
  ft-uttr: {lookahead: {thought: null}}
  ft-uttr-data: {export: {source: "${stages.ft-uttr.out}"}}
  ft-uttr-train: {train: {data: "${stages.ft-uttr-data.out}"}}
  no-lookahead: {lookahead: {keep: random, judge: null}}
  no-lookahead-data: {export: {source: "${stages.no-lookahead.out}"}}
  no-lookahead-train: {train: {data: "${stages.no-lookahead-data.out}"}}
  evaluate: null
  results:
    tasks: {split: all}
    policies:
      base: &base {model: target, prompt: toma, temperature: 0.7, top_p: 0.9, max_tokens: 200}
      toma: {<<: *base, thought: mental_state, adapter: "${stages.toma-train.out}"}
      ft-ms: {<<: *base, thought: mental_state, adapter: "${stages.ft-ms-train.out}"}
      ft-uttr: {<<: *base, adapter: "${stages.ft-uttr-train.out}"}
      no-lookahead: {<<: *base, thought: mental_state, adapter: "${stages.no-lookahead-train.out}"}
