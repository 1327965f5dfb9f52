"""A real Slurm on loopback, with its config, key and state in a temporary folder."""

import getpass
import ipaddress
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from duologue.cluster.reaper import reaping
from tests.helpers.faults import wait_for

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "strace")
SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
# A requeued job waits for its credential to expire.
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
# It signals every process of a job, where proctrack/cgroup signals only the first of each step.
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
GresTypes=gpu
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=DEFAULT CPUs=2 RealMemory=8000
# Both are this machine.
NodeName={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName={host}-second NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
ONE_SMALL_NODE = ("--nodes=1", "--gpus-per-node=0", "--cpus-per-task=2", "--mem=1G")


def why_not_here():
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"needs {', '.join(missing)} (Debian: slurm-wlm, munge and strace)"
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        return "Slurm listens where the host's name points, and here that is not loopback"
    return None


class Slurm:
    """Runs Slurm's commands against the test's own daemons."""

    def __init__(self, folder):
        self.folder = folder
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "SLURM"))}
        own = {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf"), "RAY_TMPDIR": str(folder)}
        self.environment = inherited | own

    def call(self, *command, cwd=None, **variables):
        environment = self.environment | variables
        done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, *arguments, **options):
        return self.call("sbatch", "--parsable", *ONE_SMALL_NODE, *arguments, **options)

    def show(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.call("scontrol", "show", "job", job)))

    def await_state(self, job, *states):
        return wait_for(lambda: (now := self.show(job))["JobState"] in states and now, seconds=180)

    def print_logs(self):
        for path in self.folder.glob("*.log"):
            print(path.name, path.read_text(), sep="\n")

    def addresses(self):
        """Every address that a node, or a job on it, has bound or contacted."""
        traces = "".join(path.read_text() for path in self.folder.glob("*.trace"))
        found = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', traces))
        return {ipaddress.ip_address(one.removeprefix("::ffff:")) for one in found}


@contextmanager
def real_slurm():
    with ExitStack() as stack:
        # Short, since Ray's sockets go there.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="", dir="/tmp")))
        slurm = Slurm(folder)

        def start(name, *command):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            options = {"env": slurm.environment, "stdout": log, "stderr": log, "cwd": folder}
            daemon = stack.enter_context(subprocess.Popen(command, **options))
            stack.enter_context(reaping([psutil.Process(daemon.pid)]))

        with ExitStack() as held:
            servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            ports = [one.getsockname()[1] for one in servers]
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        settings = SETTINGS.format(folder=folder, ports=ports, host=host, user=user)
        (folder / "slurm.conf").write_text(settings)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        # Without --force, it refuses a socket in a folder that other users cannot enter.
        munged = ("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        start("munged", *munged)
        wait_for((folder / "munge.socket").exists)
        trace = ("strace", "-f", "--seccomp-bpf", "-qq", "-e", "signal=none")
        trace += ("-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-o")
        start("slurmctld", *trace, "slurmctld.trace", "slurmctld", "-D")
        for node in (host, f"{host}-second"):
            start(node, *trace, f"{node}.trace", "slurmd", "-D", "-N", node)
        stack.callback(slurm.print_logs)
        wait_for(lambda: slurm.call("sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield slurm
        finally:
            slurm.call("scancel", f"--user={user}")
            wait_for(lambda: not slurm.call("squeue", "--noheader"))
