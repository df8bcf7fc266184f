"""The exporter's scrapes, memory and processor time on a large simulated cluster."""

import argparse
import importlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workload import ROOT, peak_gib, processor_name

sys.path.append(str(ROOT / "tests"))
stand_ins = importlib.import_module("support.exporter")
objects = importlib.import_module("support.kubernetes_objects")

RUNS = 200


def placements(nodes: int) -> Iterator[tuple[list[str], list[int]]]:
    """Every GPU is busy: half the nodes in jobs of eight nodes, and half in jobs of one GPU."""
    names = [f"gpu{i:04}" for i in range(nodes)]
    for i in range(0, nodes // 2, 8):
        yield names[i : min(i + 8, nodes // 2)], list(range(8))
    for name in names[nodes // 2 :]:
        yield from (([name], [gpu]) for gpu in range(8))


def write_cluster(commands: Any, nodes: int, jobs: int) -> None:
    running = list(placements(nodes))
    rows, details, records = [], [], []
    for i in range(jobs):
        hosts, gpus = running[i] if i < len(running) else ([], [0])
        user, team, name = f"user{i % 900}", f"team{i % 120}", f"sweep-learning-rate-{i}"
        count = len(gpus) * (len(hosts) or 1)
        rows.append(
            stand_ins.slurm_job(
                i + 1, State="RUNNING" if hosts else "PENDING", Reason="Priority", UserName=user,
                Account=team, Name=name, NodeList=",".join(hosts), tres_alloc=f"cpu=8,gres/gpu={count}",
            )
        )  # fmt: skip
        records.append(
            stand_ins.lsf_job(
                i + 1, STAT="RUN" if hosts else "PEND", PEND_REASON="" if hosts else "Not enough slots;",
                USER=user, PROJ_NAME=team, JOB_NAME=name, EXEC_HOST=":".join(hosts), GPU_NUM=str(len(gpus)),
                GPU_ALLOC=" ".join(f"{host}:{','.join(map(str, gpus))}" for host in hosts),
            )
        )  # fmt: skip
        if len(hosts) == 1:
            # A real record has some 8 KB.
            detail = {"job_id": i + 1, "nodes": hosts[0], "gres_detail": [f"gpu:h100:1(IDX:{gpus[0]})"]}
            details.append(json.dumps(detail | {"comment": "x" * 8000}))
    commands.squeue(*rows)
    commands.write("squeue-json", '{"jobs": [' + ",".join(details) + "]}")
    commands.bjobs(*records)
    names = [f"gpu{i:04}" for i in range(nodes)]
    busy = {"StateLong": "allocated", "Gres": "gpu:h100:8(S:0-1)", "GresUsed": "gpu:h100:8(IDX:0-7)"}
    commands.sinfo(*(stand_ins.slurm_node(name, **busy) for name in names))
    commands.write("bhosts-X", stand_ins.LSF_HOSTS + "".join(f"{name} ok - 8 8 8 0 0 0\n" for name in names))
    lines = (f"{'' if gpu else name} {gpu} H100 0 0 1 1 0 0\n" for name in names for gpu in range(8))
    commands.write("bhosts-gpu", stand_ins.LSF_GPUS + "".join(lines))


def write_kubernetes(commands: Any, nodes: int, jobs: int) -> None:
    """The same cluster, with a Workload for each Job."""
    running = list(placements(nodes))
    listed: dict[str, list[Any]] = {"jobs": [], "workloads": [], "pods": []}
    for i in range(jobs):
        hosts, gpus = running[i] if i < len(running) else ([], [0])
        team, name = f"team{i % 120}", f"sweep-learning-rate-{i}"
        owner = ("batch/v1", "Job", name)
        listed["jobs"].append(
            objects.job(team, name, len(hosts) or 1, len(gpus), "any", queue="main", suspend=not hosts)
        )
        spec = {
            "queueName": "main",
            "podSets": [{"count": len(hosts) or 1, "template": objects.template(len(gpus))}],
        }
        listed["workloads"].append({"metadata": objects.metadata(team, name, owner), "spec": spec})
        # A real pod has some 4 KB.
        containers = [objects.container(len(gpus)) | {"args": ["x" * 4000]}]
        listed["pods"] += [
            objects.pod(team, f"{name}-{host}", owner, nodeName=host, containers=containers) for host in hosts
        ]
    amounts = {"cpu": "64", "nvidia.com/gpu": "8"}
    status = {
        "capacity": amounts,
        "allocatable": amounts,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    listed["nodes"] = [{"metadata": {"name": f"gpu{i:04}"}, "status": status} for i in range(nodes)]
    for resource, items in listed.items():
        commands.kubectl(resource, *items)


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(folder: Path, commands: Any, scheduler: str, given: argparse.Namespace) -> None:
    for i in range(RUNS):
        stand_ins.publish(
            folder / "status" / f"{i}.json", run=f"run{i}", scheduler=scheduler, job_id=str(i + 1)
        )
    arguments = [f"--{scheduler}", "--runs", folder / "status"]
    if scheduler == "kubernetes":
        arguments.append("--show-names")
    with stand_ins.Exporter(folder, *arguments, env=commands.env, interval=given.interval) as exporter:
        # Kubernetes tells only the GPUs of jobs that have whole nodes.
        mapped = given.nodes // 2 * 8 if scheduler == "kubernetes" else given.nodes * 8
        while exporter.get().count(b"\nkeel_job_gpu_info") < mapped:
            assert b"marked as stale" not in exporter.log.read_bytes(), exporter.log.read_text()
            time.sleep(0.5)
        milliseconds: dict[str, list[float]] = {"identity": [], "gzip": []}
        began, used = time.monotonic(), processor_seconds(exporter.process.pid)
        while time.monotonic() < began + given.seconds:
            for encoding, times in milliseconds.items():
                start = time.perf_counter()
                exporter.get({"Accept-Encoding": encoding})
                times.append(1000 * (time.perf_counter() - start))
            time.sleep(0.25)
        cores = (processor_seconds(exporter.process.pid) - used) / (time.monotonic() - began)
        megabytes = peak_gib(exporter.process.pid) * 2**30 / 1e6
        page = stand_ins.Page(exporter.get().decode())
    assert page.sum("keel_queue_jobs") == given.jobs and page.sum("keel_nodes") == given.nodes
    series = sum(map(len, page.samples.values()))
    omitted = page.sum("keel_omitted")
    print(f"{scheduler}: {series:,} series in {len(page.text) / 1e6:.1f} MB, {omitted:,.0f} jobs omitted")
    print(f"  peak memory {megabytes:.0f} MB; {cores:.2f} cores, without the commands")
    for encoding, times in milliseconds.items():
        figures = f"median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms"
        print(f"  {len(times)} scrapes, {encoding}: {figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=50000)
    parser.add_argument("--interval", type=float, default=5, help="between polls")
    parser.add_argument("--seconds", type=float, default=15, help="of scraping, for each scheduler")
    given = parser.parse_args()
    print(f"{processor_name()}; {given.nodes:,} nodes of 8 GPUs, {given.jobs:,} jobs, {RUNS} runs")
    with tempfile.TemporaryDirectory() as name:
        commands = stand_ins.Commands(Path(name) / "commands")
        write_cluster(commands, given.nodes, given.jobs)
        write_kubernetes(commands, given.nodes, given.jobs)
        for scheduler in ("slurm", "lsf", "kubernetes"):
            measure(Path(name), commands, scheduler, given)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
