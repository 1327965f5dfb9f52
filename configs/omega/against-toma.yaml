# Omega against ToMA, with the same scenarios, prompt style, training tokens, student and judge.
# It has not been run with the paper's models.
#
# The large model is Omega's expert and rater, and ToMA's partner and rollout judge. If either
# corpus holds fewer than train.tokens, its training says so: lower it, delete the folders of any
# training that has begun, and run again. The corpora are kept.
extends: omega/pipeline
models:
  student: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
train:
  tokens: 5_000_000
  batch_size: 8
  validation: {kind: loss, patience: null}
stages:
  corpus: {corpus: {expert: {model: expert, prompt: toma}}}
  lookahead: {lookahead: {target: student, partner: expert, judge: expert, contexts: 5000}}
  toma-data: {export: {source: "${stages.lookahead.out}"}}
  toma-train: {train: {data: "${stages.toma-data.out}"}}
  evaluate: null
  results:
    tasks: {source: sotopia, split: all, per_scenario: null}
    repeats: 3
    judge: {model: gpt-4o}
    policies:
      gpt-3.5: null
      base: &base {model: student, prompt: toma, temperature: 0.7, top_p: 0.9}
      base+ms: {<<: *base, thought: mental_state}
      omega: {<<: *base, adapter: "${stages.train.out}"}
      toma: {<<: *base, thought: mental_state, adapter: "${stages.toma-train.out}"}
    metrics: {sif: gpt-4o}
