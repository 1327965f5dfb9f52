# Varies the number of mental states, K, from 1 to 4, with an adapter for each.
# It has not been run with the paper's models.
#
# The caps on kept candidates are lifted.
extends: toma/pipeline
lookahead: {max_states: all, max_actions: all}
stages:
  lookahead: null
  data: null
  train: null
  k1: {lookahead: {states: 1}}
  k1-data: {export: {source: "${stages.k1.out}"}}
  k1-train: {train: {data: "${stages.k1-data.out}"}}
  k2: {lookahead: {states: 2}}
  k2-data: {export: {source: "${stages.k2.out}"}}
  k2-train: {train: {data: "${stages.k2-data.out}"}}
  k3: {lookahead: {states: 3}}
  k3-data: {export: {source: "${stages.k3.out}"}}
  k3-train: {train: {data: "${stages.k3-data.out}"}}
  k4: {lookahead: {states: 4}}
  k4-data: {export: {source: "${stages.k4.out}"}}
  k4-train: {train: {data: "${stages.k4-data.out}"}}
  evaluate: null
  results:
    policies:
      base: &base {model: target, prompt: toma, temperature: 0.7, top_p: 0.9, max_tokens: 200}
      base+plan: null
      base+steps: null
      k1: {<<: *base, thought: mental_state, adapter: "${stages.k1-train.out}"}
      k2: {<<: *base, thought: mental_state, adapter: "${stages.k2-train.out}"}
      k3: {<<: *base, thought: mental_state, adapter: "${stages.k3-train.out}"}
      k4: {<<: *base, thought: mental_state, adapter: "${stages.k4-train.out}"}
