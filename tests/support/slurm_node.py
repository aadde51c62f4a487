"""A real SLURM with one node, on the loopback address, whose key and state are in a temporary folder.

`python tests/support/slurm_node.py COMMAND...` runs a command beside it, and then stops it.
"""

import contextlib
import getpass
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PATH = f"{os.environ['PATH']}:/usr/sbin"
TOOLS = ("munged", "slurmctld", "slurmd", "sbatch")
INSTALL = "apt-get install --no-install-recommends slurmctld slurmd slurm-client munge"
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=localhost State=UP PriorityTier=2
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return result


def free_ports():
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]


def cancel_all():
    if jobs := ask("squeue", "-h", "-o", "%i").split():
        ask("scancel", *jobs)
        wait_for(lambda: not ask("squeue", "-h"), 90)


@contextlib.contextmanager
def daemon(folder, name, *arguments):
    with (folder / f"{name}.log").open("w") as log:
        command = [shutil.which(name, path=PATH), *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        yield
    except AssertionError:
        print(f"{name}:", *(folder / f"{name}.log").read_text().splitlines()[-10:], sep="\n", file=sys.stderr)
        raise
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        process.kill()
        process.wait()


@contextlib.contextmanager
def slurm():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o600)
        for name in ("state", "spool"):
            (folder / name).mkdir()
        host = socket.gethostname().partition(".")[0]
        config = CONFIG.format(folder=folder, host=host, user=getpass.getuser(), ports=free_ports())
        (folder / "slurm.conf").write_text(config)
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SQUEUE_"))]:
            del os.environ[name]
        # ROLLFORGE_TEST_SLURM tells the tests that this SLURM is theirs to cancel jobs on.
        os.environ.update(
            SLURM_CONF=str(folder / "slurm.conf"), ROLLFORGE_TEST_SLURM="1", GLOO_SOCKET_IFNAME="lo"
        )
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(
            daemon(folder, "munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)
        )
        wait_for((folder / "munge.socket").exists, 30)
        stack.enter_context(daemon(folder, "slurmctld", "-D"))
        stack.enter_context(daemon(folder, "slurmd", "-D", "-N", "localhost"))
        wait_for(lambda: ask("sinfo", "-h", "-p", "main", "-o", "%t") == "idle", 60)
        stack.callback(wait_for, lambda: not any(map(Path.is_socket, (folder / "spool").iterdir())), 60)
        stack.callback(cancel_all)  # then each step's daemon ends, and removes its socket
        yield


if __name__ == "__main__":
    if missing := [tool for tool in TOOLS if not shutil.which(tool, path=PATH)]:
        sys.exit(f"These tests need SLURM, but {', '.join(missing)} cannot be found. On Debian: {INSTALL}")
    if os.geteuid():
        sys.exit("These tests start SLURM's daemons, so they must be run as root, as in a container.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with slurm():
        sys.exit(subprocess.run(sys.argv[1:]).returncode)
