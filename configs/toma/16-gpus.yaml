# The pipeline with its grid of 24 trials on 16 GPUs of 80 GB, evaluated on all 450 tasks.
# For another target of up to 8B, set models.target.model.
# toma/base says which models are the paper's, and how to replace them.
extends: toma/grid
tasks: {split: all}
concurrency: 1500
cluster: {gpu_memory_gb: 80}
models:
  target: {backend: vllm, model: Qwen/Qwen2.5-3B-Instruct, replicas: 16}
  partner: {backend: vllm, model: Qwen/Qwen2.5-14B-Instruct-AWQ, replicas: 4}  # Beside 12 trials.
stages:
  lookahead:
    models:
      target:
        backend: vllm
        model: ${models.target.model}
        revision: ${oc.select:models.target.revision,null}
        chat_template_kwargs: ${oc.select:models.target.chat_template_kwargs,{}}
        replicas: 6
      partner:
        backend: vllm
        model: ${models.partner.model}
        revision: ${oc.select:models.partner.revision,null}
        chat_template_kwargs: ${oc.select:models.partner.chat_template_kwargs,{}}
        replicas: 10
