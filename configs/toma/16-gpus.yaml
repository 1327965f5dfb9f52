# The pipeline with its 24 training trials on 16 GPUs of 80 GB, evaluated on all 450 tasks.
# It has not been run with the paper's models.
#
# For another target of up to 8B, set models.target.model.
#
# The sizes are calculated, not measured. A context calls the target 14 times and the 14B partner 8
# times. Weighted by their sizes, the target's share is 27% at 3B and 50% at 8B, and it gets 37.5%
# of the GPUs.
#
# The hard tasks are too few for this many GPUs, and all 1,350 evaluation episodes fit at once. In
# training, the judge's GPUs work only during a trial's validation.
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
