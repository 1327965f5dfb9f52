# The pipeline on one GPU of 80 GB.
# It has not been run with the paper's models.
#
# For another target of up to 8B, set models.target.model.
#
# ../also/1-gpu.yaml explains why models that share a GPU have a fixed kv_cache_memory_bytes.
extends: toma/pipeline
concurrency: 400
cluster: {gpu_memory_gb: 80}
models:
  partner:  # As the judge beside the trainer.
    backend: vllm
    model: Qwen/Qwen2.5-14B-Instruct-AWQ
    gpu_fraction: 0.3
    engine_kwargs: {kv_cache_memory_bytes: 7000000000}
train: {gpu_fraction: 0.7}
stages:
  lookahead:
    models:
      target:
        backend: vllm
        model: ${models.target.model}
        revision: ${oc.select:models.target.revision,null}
        chat_template_kwargs: ${oc.select:models.target.chat_template_kwargs,{}}
        gpu_fraction: 0.45
        engine_kwargs: {kv_cache_memory_bytes: 12000000000, max_model_len: 32768}
      partner:
        backend: vllm
        model: ${models.partner.model}
        revision: ${oc.select:models.partner.revision,null}
        chat_template_kwargs: ${oc.select:models.partner.chat_template_kwargs,{}}
        gpu_fraction: 0.55
        engine_kwargs: {kv_cache_memory_bytes: 25000000000}
