"""Checks a config and packs it for upload, without contacting a cluster."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from rich.filesize import decimal

from duologue.cluster.submission_code import this_release
from duologue.config.loading import load, naming
from duologue.config.models import VllmModel
from duologue.errors import InputError
from duologue.jobs.submit.checks import check_here, jobs_in, whole_config
from duologue.jobs.submit.inputs import named_paths, plugin_modules
from duologue.jobs.submit.submitted import NO_OUT, check_out
from duologue.jobs.submit.upload import Upload, safe_stem, with_texts
from duologue.logs import log
from duologue.paths import is_within


class Submission(NamedTuple):
    """A packed job, as the Jobs API takes it."""

    id: str
    entrypoint: str
    out: str
    # What the job imports, as pip names it.
    requirements: list[str]


def pack(
    source: str,
    overrides: Sequence[str],
    target: Path,
    *,
    include: Sequence[Path] = (),
    shared: Sequence[str] = (),
    command: str = "run",
) -> Submission:
    """Checks the job, and writes its upload to `target`. Only `run` writes to `out`."""
    loaded = load(source, overrides, NO_OUT)
    if command == "run":
        check_out(loaded.out, source)
    upload, jobs = Upload(loaded.out, shared), jobs_in(loaded)
    left: set[str] = set()
    check_here(jobs, upload, source)
    for prefix, config in jobs.items():
        with naming(f"{source}: {prefix}"):
            for named in named_paths(config):
                upload.add(named)
                if upload.is_on_cluster(named) and not is_within(named.path, loaded.out):
                    left.add(named.path)
        for name, file in plugin_modules(config).items():
            upload.add_module(name, file)
    for extra_path in include:
        upload.include(extra_path)

    data = with_texts(whole_config(source, overrides), lambda _, text: upload.moved.get(text, text))
    for prefix, config in jobs_in(load(data)).items():
        for key, path, _ in named_paths(config):
            if path in upload.moved:
                raise InputError(
                    f"{source}: {prefix}{key}: {path} is put together by a reference, and cannot "
                    "be uploaded. Write it out in full, or make it relative to this folder."
                )
    stem = safe_stem(source)
    entrypoint = upload.write(target, stem, data, command)
    own = [f"{label} ({decimal(size)})" for label, size in upload.sizes.items()]
    log.info(f"To upload: {', '.join(['Duologue', 'the config', *own])}.")
    if left:
        log.info(f"To be read on the cluster: {', '.join(sorted(left))}.")
    models = (model for config in jobs.values() for model in config.models.values())
    extra = "vllm" if any(isinstance(model, VllmModel) for model in models) else ""
    requirements = [str(one) for one in this_release().requirements(extra)]
    out = loaded.out if command == "run" else ""
    return Submission(f"{stem}-{uuid4().hex[:8]}", entrypoint, out, requirements)


def passed_variables(names: Sequence[str]) -> dict[str, str]:
    """The values for `--env`. A message never repeats a name, which may be the key itself."""
    for number, name in enumerate(names, start=1):
        if not (re.fullmatch(r"[A-Za-z_]\w*", name) and os.environ.get(name)):
            raise InputError(
                f"--env: number {number} is not the name of a variable that is set here. Export "
                "it, and give its name alone, as in --env OPENAI_API_KEY."
            )
    return {name: os.environ[name] for name in names}
