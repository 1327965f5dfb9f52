# The same 24 trials on 64 GPUs of 80 GB, evaluated four times on all 450 tasks.
# It has not been run with the paper's models.
#
# For another target of up to 8B, set models.target.model.
#
# 16-gpus.yaml explains the sizes. All 5,400 evaluation episodes fit at once. If your account allows
# fewer open calls than max_concurrency, the job backs off and the GPUs wait.
extends: toma/grid
tasks: {split: all}
repeats: 4
concurrency: 6000
cluster: {gpu_memory_gb: 80}
models:
  target: {backend: vllm, model: Qwen/Qwen2.5-3B-Instruct, replicas: 64}
  partner: {backend: vllm, model: Qwen/Qwen2.5-14B-Instruct-AWQ, replicas: 16}  # Beside 24 trials.
  flash-lite:
    backend: openai
    model: google/gemini-2.0-flash-lite-001
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY
    max_concurrency: 1024
  gpt-5-mini: {backend: openai, model: gpt-5-mini, max_concurrency: 1024}
train: {workers: 2, gradient_accumulation: 2}
stages:
  lookahead:
    models:
      target:
        backend: vllm
        model: ${models.target.model}
        revision: ${oc.select:models.target.revision,null}
        chat_template_kwargs: ${oc.select:models.target.chat_template_kwargs,{}}
        replicas: 24
      partner:
        backend: vllm
        model: ${models.partner.model}
        revision: ${oc.select:models.partner.revision,null}
        chat_template_kwargs: ${oc.select:models.partner.chat_template_kwargs,{}}
        replicas: 40
