"""Stand-ins for the programs that the Slurm script calls, and a reader of Ray's flags."""

import sys

from ray.scripts.scripts import start as ray_start

# Each records its arguments and settings.
RECORD = """#!/bin/bash
printf '%s\\0' "$RAY_AUTH_MODE" "$RAY_AUTH_TOKEN" "$RAY_USAGE_STATS_ENABLED" "$RAY_ADDRESS" "$@" \\
  > "$CALLS/.$$" && mv "$CALLS/.$$" "$CALLS/${0##*/}-$$"
"""
STAND_INS = {
    "scontrol": "[[ $1 == requeue ]] || printf '%s\\n' $HOSTS",
    "squeue": "echo $STATE",
    "ray": "[[ $BROKEN == head ]] || exec sleep 300",
    "srun": "exec sleep 300",
    # It is the real Python, except when it asks Ray how many nodes are up.
    "python": f"""[[ $3 == *ray.nodes* ]] || exec {sys.executable} "$@"
shopt -s nullglob; up=("$CALLS"/{{ray,srun}}-*); [[ -z $BROKEN ]] && ((${{#up[@]}} >= $4))""",
    "duologue": """[[ $STATUS ]] && exit "$STATUS"
shopt -s nullglob
stop() {
  sleep "${STOPPING_S:-0}"
  for one in "$CALLS"/{ray,srun}-*; do ps -o stat= "${one##*-}" | grep -qv Z || exit 99; done
  echo "The driver stopped while Ray was up."; exit 130
}
trap stop INT
touch "$CALLS/../running"; while :; do sleep 0.02; done""",
}


def write_stand_ins(folder, names=tuple(STAND_INS)):
    """Gives the folder that they record their calls in, which they need as CALLS."""
    for name in names:
        (folder / name).write_text(RECORD + STAND_INS[name])
        (folder / name).chmod(0o755)
    (folder / "calls").mkdir()
    return folder / "calls"


def parsed(arguments):
    """By Ray's own command line, which starts nothing here."""
    return ray_start.make_context("start", list(arguments)).params
