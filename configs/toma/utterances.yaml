# Varies the number of actions per state, J, from 1 to 4, with an adapter for each.
# It has not been run with the paper's models.
#
# The caps on kept candidates are lifted.
extends: toma/pipeline
lookahead: {max_states: all, max_actions: all}
stages:
  lookahead: null
  data: null
  train: null
  j1: {lookahead: {utterances: 1}}
  j1-data: {export: {source: "${stages.j1.out}"}}
  j1-train: {train: {data: "${stages.j1-data.out}"}}
  j2: {lookahead: {utterances: 2}}
  j2-data: {export: {source: "${stages.j2.out}"}}
  j2-train: {train: {data: "${stages.j2-data.out}"}}
  j3: {lookahead: {utterances: 3}}
  j3-data: {export: {source: "${stages.j3.out}"}}
  j3-train: {train: {data: "${stages.j3-data.out}"}}
  j4: {lookahead: {utterances: 4}}
  j4-data: {export: {source: "${stages.j4.out}"}}
  j4-train: {train: {data: "${stages.j4-data.out}"}}
  evaluate: null
  results:
    policies:
      base: &base {model: target, prompt: toma, temperature: 0.7, top_p: 0.9, max_tokens: 200}
      base+plan: null
      base+steps: null
      j1: {<<: *base, thought: mental_state, adapter: "${stages.j1-train.out}"}
      j2: {<<: *base, thought: mental_state, adapter: "${stages.j2-train.out}"}
      j3: {<<: *base, thought: mental_state, adapter: "${stages.j3-train.out}"}
      j4: {<<: *base, thought: mental_state, adapter: "${stages.j4-train.out}"}
