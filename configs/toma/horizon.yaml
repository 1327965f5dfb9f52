# Varies the horizon up to 8 turns. h0 is the control that keeps a random pair.
# It has not been run with the paper's models.
extends: toma/pipeline
stages:
  lookahead: null
  data: null
  train: null
  h0: {lookahead: {keep: random, judge: null}}
  h0-data: {export: {source: "${stages.h0.out}"}}
  h0-train: {train: {data: "${stages.h0-data.out}"}}
  h2: {lookahead: {horizon: 2}}
  h2-data: {export: {source: "${stages.h2.out}"}}
  h2-train: {train: {data: "${stages.h2-data.out}"}}
  h4: {lookahead: {horizon: 4}}
  h4-data: {export: {source: "${stages.h4.out}"}}
  h4-train: {train: {data: "${stages.h4-data.out}"}}
  h6: {lookahead: {horizon: 6}}
  h6-data: {export: {source: "${stages.h6.out}"}}
  h6-train: {train: {data: "${stages.h6-data.out}"}}
  h8: {lookahead: {horizon: 8}}
  h8-data: {export: {source: "${stages.h8.out}"}}
  h8-train: {train: {data: "${stages.h8-data.out}"}}
  evaluate: null
  results:
    policies:
      base: &base {model: target, prompt: toma, temperature: 0.7, top_p: 0.9, max_tokens: 200}
      base+plan: null
      base+steps: null
      h0: {<<: *base, thought: mental_state, adapter: "${stages.h0-train.out}"}
      h2: {<<: *base, thought: mental_state, adapter: "${stages.h2-train.out}"}
      h4: {<<: *base, thought: mental_state, adapter: "${stages.h4-train.out}"}
      h6: {<<: *base, thought: mental_state, adapter: "${stages.h6-train.out}"}
      h8: {<<: *base, thought: mental_state, adapter: "${stages.h8-train.out}"}
