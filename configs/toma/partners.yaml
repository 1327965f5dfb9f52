# The partner study: Base, Base+MS and ToMA at 3B and 7B, each against each, in both seats.
# It has not been run with the paper's models.
extends: toma/pipeline
stages:
  lookahead: null
  data: null
  train: null
  toma: {lookahead: {}}
  toma-data: {export: {source: "${stages.toma.out}"}}
  toma-train: {train: {data: "${stages.toma-data.out}"}}
  toma-7b: {lookahead: {target: qwen-7b}}
  toma-7b-data: {export: {source: "${stages.toma-7b.out}"}}
  toma-7b-train: {train: {data: "${stages.toma-7b-data.out}", model: qwen-7b}}
  evaluate: null
  results:
    pairings: all
    policies:
      base: &base {model: target, prompt: toma, temperature: 0.7, top_p: 0.9, max_tokens: 200}
      base+plan: null
      base+steps: null
      toma: {<<: *base, thought: mental_state, adapter: "${stages.toma-train.out}"}
      base-7b: &base-7b {<<: *base, model: qwen-7b}
      base+ms-7b: {<<: *base-7b, thought: mental_state}
      toma-7b: {<<: *base-7b, thought: mental_state, adapter: "${stages.toma-7b-train.out}"}
