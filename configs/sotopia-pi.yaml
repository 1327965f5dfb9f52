# SOTOPIA-π: clone an expert's better episodes, then learn from the policy's own better ones. It
# needs a GPU, OPENAI_API_KEY, and your own training tasks as tasks.source=FILE.
# It has not been run with its models.
#
# docs/reference/presets.md says which of its models are retired, and how to replace one.
models:
  small: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
  large: {backend: openai, model: gpt-4o}
  partner: {backend: openai, model: gpt-4o-mini}
judge: {model: large}
stages:
  expert:
    repeats: 2
    policies: {expert: {model: large}}
  expert-data:
    export: {source: "${stages.expert.out}", dimension: goal, top: 0.5}
  clone:
    train: {data: "${stages.expert-data.out}", model: small}
rounds:
  count: 1
  stages:
    play:
      seed: ${round.number}
      repeats: 2
      policies: {learner: {model: small, adapter: "${round.adapter}"}}
    data:
      export: {source: "${stages.play.out}", dimension: goal, top: 0.5}
    tune:
      train: {data: "${stages.data.out}", model: small, adapter: "${round.adapter}"}
  evaluate:
    tasks: {source: sotopia, split: hard}
    policies:
      learner: {model: small, adapter: "${round.adapter}"}
      partner: {model: partner}
    pairings: {against: partner}
