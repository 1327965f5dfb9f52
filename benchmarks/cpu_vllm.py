"""Settings with which a CPU build of vLLM takes the path that it takes on a GPU cluster."""

ONE_LOGICAL_GPU = {
    "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}
