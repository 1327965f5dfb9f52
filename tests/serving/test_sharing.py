from types import SimpleNamespace

import ray
from ray import serve

from duologue.serving.sharing import pass_on_environment


def test_a_deployment_with_variables_of_its_own_gets_the_jobs_too(monkeypatch):
    job = {"pip": ["peft"], "env_vars": {"HF_TOKEN": "the job's", "BOTH": "the job's"}}
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(runtime_env=job))
    options = {"runtime_env": {"env_vars": {"BOTH": "its own"}}}
    application = serve.deployment(ray_actor_options=options)(lambda: None).bind()
    pass_on_environment(application)
    assert application._bound_deployment.ray_actor_options["runtime_env"] == {
        "pip": ["peft"],
        "env_vars": {"HF_TOKEN": "the job's", "BOTH": "its own"},
    }
