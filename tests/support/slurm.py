"""A real Slurm of two nodes on this machine, for tests under tests/long/.

    with Slurm(["SchedulerType=sched/builtin"]) as slurm:
        job = slurm.submit("--nodes=2", "--wrap", "srun hostname")
        slurm.wait_for(job, "COMPLETED")

It needs root and Debian's slurmctld, slurmd, slurm-client and iproute2. The cluster has its own network,
mounts and process ids, so it meets no other Slurm, and nothing outlives it. Each node has its own host name.
Process ids that its programs report mean something only inside it: use `slurm.run("kill", pid)`.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

NODES = ("node1", "node2")
ADDRESS = "10.8.0.1"
PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
PROGRAMS = (
    "slurmctld",
    "slurmd",
    "sbatch",
    "srun",
    "squeue",
    "scontrol",
    "sinfo",
    "ip",
    "ps",
    "unshare",
    "nsenter",
)
NAMESPACES = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]

# The first process of the cluster. The kernel ends all others with it, and it ends when its input closes.
INIT = f"""
set -eu
hostname head
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /dev/shm
ip link set lo up
ip link add near type veth peer name far
ip address add {ADDRESS}/24 dev near
ip link set near up
ip link set far up
echo ready
read -r _ || true
"""

DEFAULTS = """
ClusterName=test
SlurmctldHost=head({address})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
ReturnToService=2
SlurmdTimeout=10
KillWait=5
MinJobAge=3600
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def skip_unless_possible():
    missing = [name for name in PROGRAMS if not shutil.which(name, path=PATH)]
    if missing:
        pytest.skip(f"{missing[0]} is missing: apt-get install slurmctld slurmd slurm-client iproute2 procps")
    if os.geteuid() != 0:
        pytest.skip("starting a Slurm of the test's own needs root")
    command = [*NAMESPACES, "ip", "link", "add", "type", "veth"]
    probe = subprocess.run(command, env={"PATH": PATH}, capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"this needs the right to make namespaces: {probe.stderr.strip()}")


def wait_until(condition, what, seconds=60):
    """Polls until `condition` gives something true, and returns it. `what()` explains a failure."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what()}"
        time.sleep(0.1)
    return result


def processes_in(kind, namespace):
    """The ids, as seen from outside, of the live processes in a namespace."""
    found = []
    for link in Path("/proc").glob(f"[0-9]*/ns/{kind}"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == namespace:
                found.append(int(link.parts[2]))
    return found


class Slurm:
    """`lines` are added to slurm.conf, each in place of the default with its key.

    Each node claims `cpus` processors and `gpus` GPUs, which are only names for the scheduler to hand out.
    """

    def __init__(self, lines=(), cpus=4, gpus=0):
        self.lines, self.cpus, self.gpus = list(lines), cpus, gpus
        self._init, self._started, self._daemons = None, [], {}

    def __enter__(self):
        skip_unless_possible()
        # Not pytest's folder, whose path can be too long for the sockets of job steps.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._init:
            self._init.communicate()
        for process in self._started:
            process.wait()
        shutil.rmtree(self.folder)

    def command(self, *arguments, cwd=None):
        """The command line that runs `arguments` on the head node; with none, a prefix for another."""
        enter = ["nsenter", f"--target={self._first_pid}", "--net", "--uts", "--mount", "--pid"]
        folder = Path(cwd or self.folder).absolute()
        return [
            *enter,
            "env",
            f"--chdir={folder}",
            f"SLURM_CONF={self.folder}/slurm.conf",
            *map(str, arguments),
        ]

    def start(self, *arguments, cwd=None, env=None, **options):
        """Starts a command on the head node. `env` is added to this process's; `options` are Popen's."""
        outer = {key: value for key, value in os.environ.items() if not key.startswith(("SLURM_", "SBATCH_"))}
        environment = outer | {"PATH": PATH} | (env or {})
        self._started.append(subprocess.Popen(self.command(*arguments, cwd=cwd), env=environment, **options))
        return self._started[-1]

    def run(self, *arguments, status=0, input="", **options):
        """Runs a command on the head node, checks its status unless that is None, and returns the result."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start(*arguments, encoding="utf-8", **pipes, **options)
        output, errors = process.communicate(input)
        assert status in (None, process.returncode), f"{arguments}: {errors}"
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def submit(self, *arguments, **options):
        """Calls sbatch and returns the job's id."""
        return self.run("sbatch", "--parsable", *arguments, **options).stdout.strip()

    def state(self, job):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T").stdout.strip()

    def wait_for(self, job, *states, seconds=60):
        def describe():
            return self.run("scontrol", "show", "job", job).stdout + self.logs()

        wait_until(lambda: self.state(job) in states, describe, seconds)

    def node_state(self, node):
        """Such as "idle", "mixed", "allocated" or "down*"; empty while the controller does not answer."""
        states = self.run("sinfo", "--noheader", f"--nodes={node}", "--format=%T", status=None).stdout.split()
        return states[0] if states else ""

    def start_node(self, node):
        """Starts a node's slurmd, as after a reboot, and waits until the node takes jobs."""
        script = f"hostname {node} && exec slurmd -D -c -N {node}"
        self._daemons[node] = self._start_daemon("unshare", "--uts", "sh", "-c", script)
        wait_until(lambda: self.node_state(node) in ("idle", "mixed", "allocated"), self.logs)

    def kill_node(self, node):
        """Kills a node's slurmd and all that it started, as a power cut would.

        Slurm notices after SlurmdTimeout, and then ends or requeues the node's jobs.
        """
        daemon = self._daemons.pop(node)
        namespace = os.readlink(f"/proc/{self._only_child(daemon.pid)}/ns/uts")
        # All are stopped first, so that none can report the end of another.
        for number in (signal.SIGSTOP, signal.SIGKILL, signal.SIGKILL):
            for pid in processes_in("uts", namespace):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        # nsenter stops when its child does.
        wait_until(lambda: daemon.send_signal(signal.SIGCONT) or daemon.poll() is not None, self.logs)

    def logs(self):
        """The end of each daemon's log."""
        files = sorted(self.folder.glob("*.log"))
        return "".join(f"\n== {file.name}\n{file.read_text(errors='replace')[-3000:]}" for file in files)

    def _only_child(self, pid):
        listing = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, check=True)
        return int(listing.stdout)

    def _start_daemon(self, *arguments):
        with (self.folder / "daemons.log").open("a") as log:
            return self.start(*arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _write_configuration(self):
        def key(line):
            return line.split("=")[0].strip().lower()

        replaced = {key(line) for line in self.lines}
        defaults = DEFAULTS.format(address=ADDRESS, folder=self.folder).strip().split("\n")
        gres = f" Gres=gpu:{self.gpus}" if self.gpus else ""
        nodes = [
            f"NodeName={node} NodeAddr={ADDRESS} Port={6820 + i} CPUs={self.cpus} RealMemory=4096{gres}"
            for i, node in enumerate(NODES)
        ]
        lines = [*nodes, *(line for line in defaults if key(line) not in replaced), *self.lines]
        (self.folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        devices = [self.folder / f"gpu{i}" for i in range(self.gpus)]
        for device in devices:
            device.symlink_to("/dev/null")
        (self.folder / "gres.conf").write_text("".join(f"Name=gpu File={device}\n" for device in devices))
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} head {' '.join(NODES)}\n")
        for name in ("state", *NODES):
            (self.folder / name).mkdir()

    def _start(self):
        self._write_configuration()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._init = subprocess.Popen(
            [*NAMESPACES, "bash", "-c", INIT], cwd=self.folder, env={"PATH": PATH}, **pipes
        )
        assert self._init.stdout.readline() == "ready\n", "the cluster's namespaces could not be set up"
        self._first_pid = self._only_child(self._init.pid)
        self._start_daemon("slurmctld", "-D", "-i")
        for node in NODES:
            self.start_node(node)
