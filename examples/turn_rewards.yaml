# From the root of a checkout. It needs two GPUs, and OPENAI_API_KEY for the expert and the judge.
models:
  small: {backend: vllm, model: Qwen/Qwen2.5-7B-Instruct}
  large: {backend: openai, model: gpt-4o}
stages:
  expert:
    policies: {expert: {model: large}}
  turns:
    export: {source: "${stages.expert.out}"}
  clone:
    train: {data: "${stages.turns.out}", model: small}
  histories:
    export: {source: "${stages.expert.out}", format: grpo}
  tune:
    train:
      method: grpo
      data: ${stages.histories.out}
      model: small
      adapter: ${stages.clone.out}
      num_generations: 16
      learning_rate: 5e-6
      beta: 0.04
      epochs: 2
      reward:
        function: examples.turn_rewards:reward
        lowest: -0.1
        horizon: 4
        judge: {model: large, prompt: sotopia, dimensions: [goal, relationship, knowledge], max_tokens: 4096}
        player: &cloned {model: small, adapter: "${stages.clone.out}"}
        partner: *cloned
