"""Tries every template and model before work starts, so that a mistake costs seconds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from duologue.config.models import EndpointModel, HostedModel, ModelConfig, VllmModel
from duologue.config.schema import Config
from duologue.config.services import EndpointEmbedder, Hosted, LocalEmbedder
from duologue.core.logprobs import NO_LOGPROBS, TOP_LOGPROBS
from duologue.core.model import ChatReply, ChatRequest, Sampling, Schema
from duologue.core.questions import Question, retry_note
from duologue.core.scope import together
from duologue.errors import DuologueError, Failure, InputError, ModelError, RunError, suggest
from duologue.jobs.running.max_tokens import max_tokens_keys
from duologue.jobs.running.reply_check import NUM_TRIES, Verdict, check_request
from duologue.kinds.base import JobKind
from duologue.kinds.groups import prompt_of
from duologue.logs import log
from duologue.memo import memoized
from duologue.prompts import Prompts
from duologue.serving.backend import Backend, TransientError
from duologue.serving.delivery import ManagedModel
from duologue.serving.embedders import EmbeddingEndpoint
from duologue.serving.endpoint import Endpoint
from duologue.serving.limits import Limits
from duologue.serving.rate_limiter import RateLimiter
from duologue.threads import run_async

CHECK_PROMPT = "This is a connection check. Reply as briefly as you can."
CHECK_OUTAGE_S = 5


def check_templates(job: JobKind, samples: Sequence[Question[Any]]) -> None:
    prompts = job.prompts
    try:
        retry_note(prompts, "...", "...", Schema("any", "{}"))
    except Failure as failure:
        raise InputError(failure.detail) from None
    for question in samples:
        memoized(("prompt", prompts, question), partial(prompt_of, question, prompts))
    built_in = Prompts.load().sources
    for name, origin in prompts.origins.items():
        used = job.templates & {prompts.resolve(folder + name) for folder in job.template_folders}
        if used and name not in used and prompts.sources[name] != built_in.get(name):
            log.warning(f"{origin} is not used, since these tasks take {min(used)}. Edit that.")
        if name not in job.templates and name not in built_in:
            note = f"{origin} replaces no built-in template, and nothing in this job uses it."
            # A further style may be meant for another job. Anything else is a slip in the name.
            if not name.startswith(("agents/", "judges/")) or len(prompts.origins) == 1:
                raise InputError(f"{note} {suggest(name, built_in)}")
            log.warning(note)


def check_hosted(section: str, config: Hosted, *, is_here: bool) -> None:
    """All that needs no Ray. Another cluster may have weights and tokens that are not here."""
    if isinstance(config, VllmModel):
        from duologue.serving.vllm import check_vllm

        check_vllm(section.removeprefix("models."), config)
    if isinstance(config, EndpointEmbedder):
        run_async(check_embedding_endpoint(config))
    if is_here and isinstance(config, HostedModel | LocalEmbedder):
        check_weights(section, config)


def check_weights(section: str, config: HostedModel | LocalEmbedder) -> None:
    """That the model is a folder here or on the Hugging Face hub, without fetching its weights."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError

    if "://" in config.model or Path(config.model).exists():
        return
    try:
        token = getattr(config, "engine_kwargs", {}).get("hf_token")
        hf_hub_download(config.model, "config.json", revision=config.revision, token=token)
    except (OSError, HFValidationError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{section}.model: '{config.model}' is not a folder here, and Hugging Face does "
            f"not give it ({cause}). Check the name, the connection and, if it is gated, HF_TOKEN."
        ) from None


async def check_embedding_endpoint(config: EndpointEmbedder) -> None:
    endpoint = EmbeddingEndpoint(config)
    try:
        await endpoint.embed([CHECK_PROMPT])
    except TransientError as fault:
        if fault.reason != "rate_limited":
            raise RunError(
                f"embedder failed its preflight check ({fault}).\n"
                f"Check that {endpoint.http.base_url} is up and takes requests."
            ) from None
    except ModelError as error:
        raise InputError(
            f"embedder failed its preflight check ({error}).\n"
            "Check embedder.model, base_url and api_key_env."
        ) from None
    finally:
        await endpoint.http.close()


def preflight_request(question: Question[Any], prompts: Prompts) -> ChatRequest:
    """A short prompt with the question's schema and sampling."""
    note = prompts.schema_note(question.schema.text)
    return ChatRequest(CHECK_PROMPT, question.schema, note, question.sampling, 0, "check")


async def check_models(
    backends: Mapping[str, Backend], job: Config, samples: Sequence[Question[Any]], prompts: Prompts
) -> dict[str, ChatReply]:
    """Asks each model one question of each sort, and gives each model's last reply."""

    async def check(name: str) -> ChatReply:
        backend, config = backends[name], job.models[name]
        rate_limiter = RateLimiter(Limits(concurrency=1), permits=1)
        model = ManagedModel(
            backend, rate_limiter, config.timeout_s, config.outage_s, CHECK_OUTAGE_S
        )
        sorts: dict[tuple[Schema, Sampling], list[Question[Any]]] = defaultdict(list)
        for question in samples:
            if question.model == name:
                sorts[question.schema, question.sampling].append(question)
        found: dict[Verdict, list[Question[Any]]] = defaultdict(list)
        try:
            for (_, sampling), questions in sorts.items():
                request = preflight_request(questions[0], prompts)
                verdict, reply = await check_request(model, request)
                found[verdict] += questions
                if sampling.adapter:
                    base = (reply.served_model or "").removesuffix(f"+{sampling.adapter}")
                    reply = structs.replace(reply, served_model=base)
        except ModelError as error:
            raise await _explain(name, backend, error) from None
        finally:
            await backend.close()
        _report_replies(name, found, job)
        if isinstance(backend, Endpoint):
            _report_adaptations(name, backend)
        return reply

    # All checks end before an error is raised, so that each closes its connections.
    return dict(zip(backends, await together(map(check, backends)), strict=True))


def _report_replies(
    name: str, found: Mapping[Verdict, Sequence[Question[Any]]], job: Config
) -> None:
    """Only reasoning stops the job: a small model may ramble here and still do its work."""
    if questions := found.get(Verdict.REASONING):
        is_cut = any(one.schema.max_chars and not one.schema.text for one in questions)
        raise InputError(
            f"models.{name} failed its preflight check: in {NUM_TRIES} tries it spent its reply on "
            "reasoning and gave no whole answer, so the job's units would fail too.\n"
            f"Raise {_limits(questions, job)} by several thousand tokens, since reasoning counts "
            f"towards the limit{', and remove the max_chars of the thought' * is_cut}. "
            f"Or turn thinking off, with {_thinking_switch(name, job.models[name])}."
        )
    if questions := found.get(Verdict.LITTLE_ROOM):
        log.warning(
            f"model {name} reasons before it answers. If units fail as truncated, raise "
            f"{_limits(questions, job)}, or turn thinking off."
        )
    if questions := found.get(Verdict.CUT_OFF):
        log.warning(
            f"model {name} gave no whole reply in {NUM_TRIES} tries of its preflight check. "
            f"If units fail as truncated, raise {_limits(questions, job)}."
        )
    if found.get(Verdict.FEW_LOGPROBS):
        log.warning(
            f"model {name} listed too few log-probabilities for an expected score in its preflight "
            "check. If judgings fail as few_logprobs, raise top_logprobs, or remove scoring."
        )
    if found.get(Verdict.OFF_SCHEMA):
        log.warning(
            f"model {name} did not follow the JSON schema in its preflight check. "
            "If units fail as malformed_json or invalid_reply, choose another model."
        )


def _limits(questions: Sequence[Question[Any]], job: Config) -> str:
    limits = (
        f"{key} (now {one.sampling.max_tokens})"
        for one in questions
        for key in max_tokens_keys(job, one) or [f"the {one.role}'s max_tokens"]
    )
    return " and ".join(dict.fromkeys(limits))


def _thinking_switch(name: str, config: ModelConfig) -> str:
    if not isinstance(config, EndpointModel):
        return f"models.{name}.chat_template_kwargs: {{enable_thinking: false}}"
    return (
        f"models.{name}.extra_body: {{reasoning_effort: none}} for OpenAI and Azure, "
        "{reasoning: {enabled: false}} for OpenRouter, or "
        "{chat_template_kwargs: {enable_thinking: false}} for a vLLM or SGLang server"
    )


def _report_adaptations(name: str, endpoint: Endpoint) -> None:
    if endpoint.ignores_schema:
        log.info(f"Model {name} ignores response_format, so its prompts will carry the schema.")
    elif not all(endpoint.takes_schema.values()):
        log.info(f"Model {name} refuses response_format, so its prompts will carry the schema.")
    if not endpoint.takes_seed:
        log.info(f"Model {name} refuses a seed, so its draws will not be matched or repeatable.")


async def _explain(name: str, backend: Backend, error: ModelError) -> DuologueError:
    problem = f"models.{name} failed its preflight check ({error.reason}): {error.detail}"
    if error.reason == NO_LOGPROBS:
        fix = (
            f"If the server allows fewer, set models.{name}.extra_body: {{top_logprobs: 5}}."
            if isinstance(backend, Endpoint)
            else f"Check max_logprobs and logprobs_mode in models.{name}.engine_kwargs."
        )
        return InputError(
            f"{problem}\nscoring: expected needs the top {TOP_LOGPROBS} log-probabilities of each "
            f"token. Remove scoring, or give that judge a model whose server has them. {fix}"
        )
    if not isinstance(backend, Endpoint):
        return RunError(problem)
    match error.reason:
        case "bad_key":
            return InputError(f"{problem}\nCheck models.{name}.api_key_env and the key in it.")
        case "unknown_model":
            hint = await _hint_at_model(backend, error)
            return InputError(f"{problem}\nCheck models.{name}.model and base_url. {hint}")
        case "bad_request" | "context_overflow":
            return InputError(
                f"{problem}\nCheck the max_tokens, temperature and top_p of the policies and "
                "judges that use it. With temperature: null, none is sent."
            )
    return RunError(f"{problem}\nCheck that {backend.http.base_url} is up and takes requests.")


async def _hint_at_model(endpoint: Endpoint, error: ModelError) -> str:
    if "DeploymentNotFound" in error.detail:
        # Azure's list holds the models that could be deployed, whose names would mislead.
        return "On Azure OpenAI, model is the name of your deployment."
    listed = await endpoint.http.listed_models()
    return suggest(endpoint.config.model, listed) if listed else "It often ends in /v1."
