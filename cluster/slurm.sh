#!/usr/bin/env bash
#SBATCH --job-name=duologue
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=48
#SBATCH --mem=384G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# Runs one Duologue job on a Slurm allocation, and ends with that job's exit status. A job that is
# preempted or runs out of time is requeued, and resumes. From a folder that all nodes share, with
# Duologue's environment active and the API keys exported:
#   sbatch job.sh CONFIG [key=value ...]          runs `duologue run`
#   sbatch job.sh check CONFIG [key=value ...]    runs `duologue check`
# Options of sbatch replace those above. For one GPU:
#   sbatch --nodes=1 --gpus-per-node=1 --cpus-per-task=8 --mem=64G job.sh omega/1-gpu
#
# Without `out`, the run goes to runs/slurm-JOB_ID. Every start appends to slurm-JOB_ID.out. Nodes
# must reach the endpoints, and Hugging Face unless HF_HOME already holds the weights.
#
# After a preemption, Slurm requeues the job only if the partition's PreemptMode is REQUEUE. A job
# that fails or is cancelled is not requeued, and neither is a check that runs out of time.
#
# On several nodes, Ray's ports need a token, and its dashboard and metrics are off. vLLM's and
# torch's own ports take no token, and are open to the site's network.
#
# Preemption, the time limit and scancel are tested with real Slurm on one node (`make test-slurm`).
# A Ray worker on another machine, GPUs and proctrack/cgroup have never been run.

# shellcheck disable=SC2317  # Traps call the functions that it takes for unreachable.
# A trace would print the token.
set +x -euo pipefail

say() { echo "slurm.sh: $1" >&2; }
fail() {
  say "$2"
  exit "$1"
}

subcommand=run
if [[ ${1:-} == run || ${1:-} == check ]]; then
  subcommand=$1
  shift
fi
[[ $# -gt 0 && -n ${SLURM_JOB_ID:-} ]] ||
  fail 2 "Start it with: sbatch SCRIPT [check] CONFIG [key=value ...]"
command -v duologue >/dev/null ||
  fail 2 "duologue is not on PATH. Activate its environment before sbatch."
for name in DUOLOGUE_MAX_RESTARTS DUOLOGUE_START_TIMEOUT_S; do
  [[ ${!name:-0} =~ ^(0|[1-9][0-9]{0,8})$ ]] || fail 2 "$name should be a whole number."
done

restarts=${SLURM_RESTART_COUNT:-0}
max_restarts=${DUOLOGUE_MAX_RESTARTS:-20}
patience_s=${DUOLOGUE_START_TIMEOUT_S:-600}
no_restarts_left="The job has used its $max_restarts restart(s) (DUOLOGUE_MAX_RESTARTS). To resume, submit it again with the same out."
((restarts <= max_restarts)) || fail 1 "$no_restarts_left"
((restarts == 0)) || say "Restart $restarts of at most $max_restarts."

ray_head=
ray_steps=()
stop_ray() {
  # The driver is gone by now. Ending `ray start`, or its step, ends its own node and no other.
  [[ -z $ray_head ]] || kill -KILL "$ray_head" 2>/dev/null || true
  ((${#ray_steps[@]} == 0)) || kill -TERM "${ray_steps[@]}" 2>/dev/null || true
}
trap stop_ray EXIT
trap 'exit 130' TERM INT
trap 'fail 1 "The time limit is near, and the job has not started. Give sbatch a longer --time."' USR1

# Without `out`, every restart would begin a new folder. `duologue run` reports a bad config itself.
if [[ $subcommand == run ]]; then
  default_out=$(python -P -c 'import contextlib, sys
from duologue.config.loading import load
from duologue.errors import InputError
default, config, *overrides = sys.argv[1:]
with contextlib.suppress(InputError):
    if load(config, overrides, default).out == default:
        print(f"out={default}")' "runs/slurm-$SLURM_JOB_ID" "$@")
  [[ -z $default_out ]] || set -- "$@" "$default_out"
fi

# Slurm ends a job by sending SIGTERM to its steps, all at once. Ray must outlive the driver, which
# needs it to store its work. So both run with SIGTERM blocked, and this script stops the driver
# with SIGINT, which a background command would otherwise ignore.
without_sigterm=(python -P -c 'import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])')

await_nodes() {
  local deadline=$((SECONDS + patience_s)) node
  until python -P -c 'import sys, ray; ray.init()
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]))' "$1" &>/dev/null; do
    for node in "$ray_head" "${ray_steps[@]}"; do
      kill -0 "$node" 2>/dev/null || fail 1 "A Ray node did not start. Its message is above."
    done
    ((SECONDS < deadline)) ||
      fail 1 "$1 Ray node(s) were not up within DUOLOGUE_START_TIMEOUT_S ($patience_s s)."
    sleep 0.5
  done
}

start_ray() {
  # A token for this job alone. It travels in the environment, which other users cannot read.
  RAY_AUTH_TOKEN=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n')
  export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1
  # The port that serves metrics asks for no token.
  export RAY_enable_metrics_collection=${RAY_enable_metrics_collection:-0}
  # Other jobs, or what is left of this job's last start, may share the node. So the two fixed
  # ports follow the job's id and its restarts, and Ray picks the rest.
  local node port=$((20000 + (SLURM_JOB_ID + 1009 * restarts) % 5000 * 2))
  export RAY_ADDRESS=$SLURMD_NODENAME:$port
  local ray_start=("${without_sigterm[@]}" ray start --block --num-cpus="$SLURM_CPUS_PER_TASK"
    --object-store-memory=$((4 * 2 ** 30)) --min-worker-port=0 --max-worker-port=0
    --dashboard-agent-listen-port=0)

  "${ray_start[@]}" --head --port="$port" --ray-client-server-port=$((port + 1)) \
    --include-dashboard=false &
  ray_head=$!
  await_nodes 1
  for node in "${nodes[@]}"; do
    [[ $node != "$SLURMD_NODENAME" ]] || continue
    # srun answers SIGTERM by killing its step, even if the signal is blocked. It is detached from
    # this script so that it gets none, and it ends when its step does.
    ray_steps+=("$(setsid srun --nodes=1 --ntasks=1 --nodelist="$node" --export=ALL \
      --cpus-per-task="$SLURM_CPUS_PER_TASK" "${ray_start[@]}" --address="$RAY_ADDRESS" >&2 &
      echo $!)")
  done
  # A job counts the GPUs when it starts, so all must be there.
  await_nodes "${#nodes[@]}"
}

# Each start of Ray makes a new session folder in it, so a restart keeps the earlier logs.
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}/duologue-$SLURM_JOB_ID
hostnames=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
mapfile -t nodes <<<"$hostnames"
if ((${#nodes[@]} > 1)); then
  start_ray
else
  # Duologue starts a private Ray, which stays on loopback. Ray would count all the node's cores.
  export RAY_ADDRESS=local RAY_OVERRIDE_RESOURCES="{\"CPU\": $SLURM_CPUS_PER_TASK}"
fi

"${without_sigterm[@]}" duologue "$subcommand" "$@" &
driver=$!
is_stopping=false
is_out_of_time=false
stop_driver() {
  # A second interrupt would cut short the storing of its work.
  $is_stopping || kill -INT "$driver" 2>/dev/null || true
  is_stopping=true
}
# SIGTERM comes from scancel, and from a preemption, after which Slurm requeues the job itself.
trap stop_driver TERM INT
trap 'is_out_of_time=true; stop_driver' USR1
while kill -0 "$driver" 2>/dev/null; do
  wait "$driver" || true
done
status=0
wait "$driver" || status=$?

# `scontrol requeue` would also bring back a job that was cancelled while it stored its work.
if $is_out_of_time && [[ $subcommand == run && $status != 0 &&
  $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
  ((restarts < max_restarts)) || fail "$status" "$no_restarts_left"
  say "The time limit is near. Requeueing the job, which will resume."
  scontrol requeue "$SLURM_JOB_ID" ||
    say "Slurm did not requeue the job. To resume, submit it again with the same out."
fi
exit "$status"
