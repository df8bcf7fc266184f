"""The exporter on output captured from real clusters.

A capture of a command that it calls is replayed as it is. Others lend their values to the format that it
asks for.
"""

import json
import time
from collections import Counter

import pytest

from support.exporter import LSF_HOSTS, Commands, Exporter, slurm_job, slurm_node
from support.programs import SHARED

SLURM, LSF = SHARED / "slurm", SHARED / "lsf"
JOB_CAPTURES = [*sorted(SLURM.glob("slurmrestd-*/slurm-job*.json")), SLURM / "rivos" / "squeue_out.json"]
NODE_CAPTURES = [*sorted(SLURM.glob("slurmrestd-*/slurm-node*.json")), SLURM / "rivos" / "sinfo_out.json"]


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path / "commands")


def serve(commands, scheduler, skipped=0):
    with Exporter(
        commands.folder, f"--{scheduler}", "--show-names", env=commands.env | {"TZ": "UTC"}
    ) as exporter:
        page = exporter.fresh()
    assert page.sum("keel_source_skipped_records") == skipped
    assert page.sum("keel_source_failures_total") == 0
    return page


def short_name(path):
    return f"{path.parent.name}/{path.name}"


def first(value):
    """Later releases wrap what earlier ones gave bare."""
    return value["number"] if isinstance(value, dict) else value[0] if isinstance(value, list) else value


@pytest.mark.parametrize("capture", JOB_CAPTURES, ids=short_name)
def test_slurm_s_jobs(commands, capture):
    jobs = json.loads(capture.read_text())["jobs"]
    rows = [
        slurm_job(
            job["job_id"], State=first(job["job_state"]), Reason=job["state_reason"], NodeList=job["nodes"],
            NumNodes=first(job["node_count"]), Name=job["name"], Account=job["account"],
            tres_alloc=job["tres_alloc_str"] or job["tres_req_str"], tres_per_job=job["tres_per_job"],
            tres_per_node=job["tres_per_node"],
        )
        for job in jobs
    ]  # fmt: skip
    # A job whose GPUs are not known makes it read the capture.
    commands.squeue(*rows, slurm_job(0, tres_per_job="gpu:1", Account="probe"))
    commands.write("squeue-json", capture.read_bytes())
    with Exporter(commands.folder, "--slurm", env=commands.env) as exporter:
        exporter.until(lambda _: (commands.folder / "asked").exists())
        page = exporter.after_change("gpus")
    assert page.sum("keel_source_failures_total") == page.sum("keel_source_skipped_records") == 0
    states = Counter(row["State"].lower() for row in rows) + Counter(["running"])
    assert page.by("keel_queue_jobs", "state") == {
        s: n for s, n in states.items() if s in ("running", "pending")
    }
    if "multi-nodes" in capture.name:
        (job,) = jobs
        assert page.sum("keel_job_gpus", job_id=str(job["job_id"])) == 8
        assert set(page.by("keel_job_gpu_info", "host", "gpu")) == {
            (h, g) for h in ("gpu1", "gpu2") for g in "0123"
        }
    if "pending" in capture.name:
        assert page.sum("keel_queue_gpus", state="pending") == int(jobs[0]["tres_per_job"].split(":")[-1])


@pytest.mark.parametrize("capture", NODE_CAPTURES, ids=short_name)
def test_slurm_s_nodes(commands, capture):
    nodes = json.loads(capture.read_text())["nodes"]
    states = ["drained" if "DRAIN" in node["state"] else first(node["state"]).lower() for node in nodes]
    commands.sinfo(
        *(
            slurm_node(node["name"], StateLong=state, Gres=node["gres"], GresUsed=node["gres_used"])
            for node, state in zip(nodes, states, strict=True)
        )
    )
    page = serve(commands, "slurm")
    assert page.by("keel_nodes", "state") == Counter(states)
    assert page.sum("keel_gpus") == sum(int(node["gres"].split(":")[-1] or 0) for node in nodes)
    models = {node["gres"].split(":")[1] for node in nodes if node["gres"].count(":") == 2}
    assert set(page.by("keel_gpus", "model")) - {""} == models
    assert page.sum("keel_gpus", state="allocated") == (4 if "allocated" in capture.name else 0)


def test_meta_s_text(commands):
    columns = {
        "JobID": 3,
        "Name": 4,
        "State": 9,
        "NumCPUs": 11,
        "NumNodes": 12,
        "NodeList": 15,
        "StartTime": 18,
    }
    columns |= {"SubmitTime": 19, "EligibleTime": 20, "Reason": 27, "tres_alloc": 28, "tres_per_node": 0}
    rows = []
    for line in (SLURM / "meta-gcm" / "squeue-output.txt").read_text().splitlines():
        cells = line.split("|#")
        tasks = cells[2].partition("_")[2].strip("[]") or "N/A"
        rows.append(slurm_job(0, ArrayTaskID=tasks, **{key: cells[i] for key, i in columns.items()}))
    commands.squeue(*rows)
    heading, *lines = (SLURM / "meta-gcm" / "sinfo-output.txt").read_text().splitlines()
    nodes = [
        {k.strip(): v.strip() for k, v in zip(heading.split("|"), n.split("|"), strict=False)} for n in lines
    ]
    commands.sinfo(
        *(
            slurm_node(n["NODELIST"], StateLong=n["STATE"], CPUsState=n["CPUS(A/I/O/T)"], Gres=n["GRES"])
            for n in nodes
        )
    )
    commands.write("scontrol-partition", (SLURM / "meta-gcm" / "scontrol-output.txt").read_bytes())
    page = serve(commands, "slurm")
    assert page.by("keel_queue_jobs", "state") == {"running": 3, "pending": 3}
    assert page.by("keel_queue_gpus", "state") == {"running": 2 + 1 + 256, "pending": 2 * 160}
    assert page.by("keel_queue_pending_jobs", "reason") == {"dependency": 1, "array_limit": 2}
    assert page.sum("keel_job_host_info", job_id="42956774") == 32
    assert page.sum("keel_job_start_timestamp_seconds", job_id="45704744") == 1744292681
    assert page.by("keel_nodes", "state") == {"down": 1, "allocated": 2}
    assert page.by("keel_node_gpus", "node") == {"node0201": 8, "node1537": 8, "node4180": 2}
    assert page.by("keel_queue_open", "queue") == {f"partition{i}": 1 for i in (1, 2, 3)}


def test_rivos_s_text(commands):
    jobs = [
        json.loads(line) for line in (SLURM / "rivos" / "squeue_fallback.txt").read_text().splitlines()[:6]
    ]
    commands.squeue(*(slurm_job(job["id"], State=job["state"], Reason=job["r"][1:-1]) for job in jobs))
    nodes = [json.loads(line) for line in (SLURM / "rivos" / "sinfo_fallback.txt").read_text().splitlines()]
    commands.sinfo(*(slurm_node(node["n"], StateLong=node["s"], CPUsState=node["cstate"]) for node in nodes))
    page = serve(commands, "slurm")
    assert page.by("keel_queue_pending_jobs", "reason") == {
        "dependency": 1,
        "nodes_unavailable": 2,
        "priority": 1,
    }
    assert page.by("keel_cpus", "state") == {"allocated": 56 + 64 + 52, "idle": 8 + 64 + 12}


@pytest.mark.parametrize("capture", sorted((LSF / "batcheuphoria").glob("*.json")), ids=short_name)
def test_lsf_s_jobs(commands, capture):
    records = json.loads(capture.read_text())["RECORDS"]
    commands.write("bjobs-json", capture.read_bytes())
    page = serve(commands, "lsf", skipped=sum("STAT" not in record for record in records))
    assert page.sum("keel_queue_jobs") == sum(record.get("STAT") in ("RUN", "PEND") for record in records)

    # They have ended, so their other fields show only if they are said to run.
    commands.bjobs(*(record | {"STAT": "RUN"} for record in records))
    page = serve(commands, "lsf")
    for record in (record for record in records if "START_TIME" in record):
        job = {"job_id": record["JOBID"]}
        assert page.by("keel_job_info", "user", "name", **job) == {(record["USER"], record["JOB_NAME"]): 1}
        assert set(page.by("keel_job_host_info", "node", **job)) == set(record["EXEC_HOST"].split(":"))
        start = page.sum("keel_job_start_timestamp_seconds", **job)
        assert time.strftime("%b %e %H:%M", time.gmtime(start)).split() == record["START_TIME"].split()
        assert -86400 < time.time() - start < 366 * 86400


@pytest.mark.parametrize("ending", ["", ">&2; exit 255"])
def test_lsf_s_tables(commands, ending):
    commands.before("bjobs", f"cat '{LSF}/datadog/bjobs_no_jobs.txt' {ending}; exit")
    commands.write("bhosts-X", (LSF / "datadog" / "bhosts.txt").read_bytes())
    commands.write("bqueues-w", (LSF / "dtu" / "bqueues-w.txt").read_bytes())
    page = serve(commands, "lsf")
    assert page.by("keel_node_info", "host", "state") == {("ip-11-21-111-198", "idle"): 1}
    assert page.by("keel_cpus", "state") == {"idle": 4}
    assert page.sum("keel_queue_open") == 7 and page.sum("keel_queue_open", queue="computebigbigmem") == 1


@pytest.mark.parametrize(
    ("capture", "hosts"),
    [
        ("dtu/bhosts-gpu-w.txt", {"n-62-11-10": (2, 0), "n-62-11-13": (2, 2), "n-62-11-14": (2, 2)}),
        ("ibm-h100/bhosts-w-gpu.txt", {"p1-r01-n4": (8, 8)}),
    ],
)
def test_lsf_s_gpus(commands, capture, hosts):
    commands.write("bhosts-X", LSF_HOSTS + "".join(f"{host} ok - 8 0 0 0 0 0\n" for host in hosts))
    commands.write("bhosts-gpu", (LSF / capture).read_bytes())
    page = serve(commands, "lsf")
    assert set(page.by("keel_gpus", "model")) == {(LSF / capture).read_text().splitlines()[1].split()[2]}
    for host, expected in hosts.items():
        assert (
            page.sum("keel_node_gpus", node=host),
            page.sum("keel_node_allocated_gpus", node=host),
        ) == expected
