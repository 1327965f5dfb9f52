# From the root of a checkout. It needs a GPU, and OPENAI_API_KEY for the critic and the judge.
models:
  small: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
  large: {backend: openai, model: gpt-4o}
judge: {model: large, dimensions: [goal]}
stages:
  retry:
    job: examples.sdpo:Retry
    policies: {learner: {model: small}, partner: {model: small}}
    retry: {model: large, learner: learner, partner: partner}
  pairs:
    export: {source: "${stages.retry.out}", format: dpo, policy: learner}
  tune:
    train: {method: dpo, data: "${stages.pairs.out}", model: small, epochs: 1}
