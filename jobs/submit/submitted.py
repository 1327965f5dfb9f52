"""What a job checks when it finds that it was submitted, by `duologue submit` or by Ray's command.

The cluster may lack our dependencies, so none is imported until that is known.

From a checkout, Ray's own command is `ray job submit --working-dir . -- python -m jobs run CONFIG`.
Set RAY_JOB_STOP_WAIT_TIME_S=120 in its runtime environment, or a stopped job is killed after 3 s
and loses its last replies.
"""

import os
from collections.abc import Sequence

from duologue.cluster.submission_code import this_release, unmet
from duologue.errors import InputError
from duologue.paths import is_relative, is_within

# Stands for `out` in a config that gives none.
NO_OUT = "runs/unnamed"
_WHY = (
    "Ray deletes a submitted job's working directory, and the results would go with it. Give an "
    "absolute path that lasts on the cluster, such as out=/shared/runs/first, or an s3:// address."
)


def check_submitted(arguments: Sequence[str]) -> None:
    """`arguments` are those of the `duologue` command."""
    if missing := list(unmet(this_release().requirements())):
        raise InputError(
            f"The cluster's Python lacks: {', '.join(missing)}. Add them to its image, or submit "
            "with `duologue submit --install`."
        )
    match arguments:
        case ["run", config, *overrides] if not any(one.startswith("-") for one in arguments):
            from duologue.config.loading import load

            out = load(config, overrides, NO_OUT).out
            check_out(out, config)
            upload = os.path.realpath(os.getcwd())
            if "runtime_resources" in upload and is_within(os.path.realpath(out), upload):
                raise InputError(f"{config}: out: Is in the job's working directory. {_WHY}")


def check_out(out: str, origin: str) -> None:
    if is_relative(out):
        problem = "Missing" if out == NO_OUT else f"'{out}' is relative"
        raise InputError(f"{origin}: out: {problem}. {_WHY}")
    if "@" in out and out.startswith(("s3:", "gs:")):
        raise InputError(f"{origin}: out: An address must hold no key. Pass it with --env.")
