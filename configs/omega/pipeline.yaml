# The corpus, training with the paper's settings, and three evaluations in self-play and against a
# partner. It also needs OPENAI_API_KEY.
# It has not been run with the paper's models.
#
# For the hard tasks, set stages.evaluate.tasks.split=hard. For deadlocks before and after training,
# set stages.evaluate.metrics.goal_curve=expert. For another student, set models.student.model;
# Llama's learning rate is 1e-5.
extends: omega/base
job: null
train:
  model: student
  rank: 8
  alpha: 16
  target_modules: all-linear
  learning_rate: 5e-5
  warmup_steps: 60
  batch_size: 32
  gradient_accumulation: 1
  dtype: float16
  too_long: cut_history
  validation: {kind: loss, every_steps: 200, patience: null}
policies:
  base: {model: student}
  gpt-3.5: {model: gpt-3.5}
stages:
  corpus: {}
  data: {export: {source: "${stages.corpus.out}"}}
  train: {train: {data: "${stages.data.out}"}}
  evaluate:
    tasks: {source: sotopia, split: all, per_scenario: null}
    repeats: 3
    policies:
      dsi: {model: student, adapter: "${stages.train.out}"}
    pairings: [[base, base], [dsi, dsi], [base, gpt-3.5], [gpt-3.5, base], [dsi, gpt-3.5], [gpt-3.5, dsi]]
    judge: {model: gpt-4o}
    metrics: {sif: gpt-4o}
