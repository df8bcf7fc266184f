"""The operators' commands on ten times the input of their quick tests or more, and past their limits."""

import collections
import csv
import json
import shutil
import statistics

import pytest

from support import kubernetes_objects
from support.exporter import Commands, Exporter
from support.kubernetes import ControlPlane
from support.programs import ROOT, keel, keel_json, limit_memory, refusal
from support.runs import Run, edit_json

MIB = 2**20
STORED_RUN = ROOT / "tests" / "fixtures" / "run-whole-v1" / "run"
SMALL_PLAN = ["plan", "llama3.2-1b", "--cluster", "h100", "--seq-len", 4096]


def within(mib):
    return {"preexec_fn": lambda: limit_memory(mib)}


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane() as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path, model):
    return Run(tmp_path / "work", model, {"job.image": "keel:1", "job.volumes": {"data": tmp_path}})


def dry_run(job, *arguments, status=0):
    return keel("submit", job.recipe, "--kubernetes", "--dry-run", *arguments, status=status, **within(256))


def create(cluster, manifests, status=0):
    flags = ["--dry-run=server", "--validate=strict", "--output=name"]
    return cluster.kubectl("create", *flags, "-f", "-", user="editor", input=manifests, status=status)


def test_a_large_job_with_a_long_patch(cluster, job):
    variables = ", ".join(f'{{name = "V{i}", value = "{i}"}}' for i in range(1000))
    patch = f'[[job.patch.spec.template.spec.containers]]\nname = "keel"\nenv = [{variables}]\n'
    claims = ", ".join(f'claim{i} = "/mnt/{i}"' for i in range(100))
    text = job.recipe.read_text().replace("job.volumes = {", f"job.volumes = {{{claims}, ")
    job.recipe.write_text(f"job.patch.metadata.labels.team = 'a'\n{text}\n{patch}")
    size = ["job.gpus_per_node=8", "parallel.data=32768", "train.global_batch=32768"]
    manifests = dry_run(job, *(f"--set={each}" for each in size)).stdout
    create(cluster, manifests)
    spec = json.loads(manifests)["items"][1]["spec"]
    [container] = spec["template"]["spec"]["containers"]
    assert spec["parallelism"] == 4096
    assert container["env"][-1000:] == [{"name": f"V{i}", "value": str(i)} for i in range(1000)]
    assert {f"/mnt/{i}" for i in range(100)} < {mount["mountPath"] for mount in container["volumeMounts"]}


def test_the_limit_on_pods_is_the_servers(cluster, job):
    manifests = json.loads(dry_run(job, "--set", "job.spares=99999").stdout)
    create(cluster, json.dumps(manifests))
    assert "at most 100,000 in a Job" in dry_run(job, "--set", "job.spares=100000", status=2).stderr
    manifests["items"][1]["spec"] |= {"parallelism": 100_001, "completions": 100_001}
    assert "100000" in create(cluster, json.dumps(manifests), status=1).stderr


def test_the_limit_on_a_jobs_files_is_the_servers(cluster, job):
    text = job.recipe.read_text() + "\n#"
    job.recipe.write_text(text)
    room = MIB - sum(
        len(file.encode()) for file in json.loads(dry_run(job).stdout)["items"][0]["data"].values()
    )
    job.recipe.write_text(text + "x" * room)
    manifests = json.loads(dry_run(job).stdout)
    create(cluster, json.dumps(manifests))
    job.recipe.write_text(text + "x" * (room + 1))
    assert "at most 1.0 MiB" in dry_run(job, status=2).stderr
    manifests["items"][0]["data"]["more"] = "x"
    assert "1048576" in create(cluster, json.dumps(manifests), status=1).stderr


def test_the_exporter_on_more_kubernetes_jobs_and_teams_than_it_shows(tmp_path):
    commands = Commands(tmp_path / "commands")
    names = [(f"team{i % 600}", f"job{i}") for i in range(21_500)]
    containers = [kubernetes_objects.container(2)]
    pods = [
        kubernetes_objects.pod(team, name, ("batch/v1", "Job", name), nodeName=name, containers=containers)
        for team, name in names[:1000]
    ]
    commands.kubectl("jobs", *(kubernetes_objects.job(team, name, 1, 2, "any") for team, name in names))
    commands.kubectl("pods", *pods)
    with Exporter(tmp_path, "--kubernetes", env=commands.env, interval=2) as exporter:
        page = exporter.until(lambda page: page.sum("keel_queue_jobs") > 0)
        assert page.by("keel_queue_jobs", "state") == {"running": 1000, "pending": 20_500}
        assert page.by("keel_job_info", "state") == {"running": 1000, "pending": 20_000}
        assert page.sum("keel_omitted", kind="jobs") == 500
        teams = page.by("keel_team_gpus", "team")
        assert (len(teams), sum(teams.values())) == (501, 43_000)


def test_a_record_without_end_costs_the_exporter_only_that_poll(tmp_path):
    commands = Commands(tmp_path / "commands")
    commands.kubectl("jobs", kubernetes_objects.job("team", "job", 1, 2, "any"))
    # Each thread's arena would reserve 64 MiB of addresses.
    with Exporter(tmp_path, "--kubernetes", env=commands.env | {"MALLOC_ARENA_MAX": "1"}) as exporter:
        exporter.fresh()
        limit_memory(512, exporter.process.pid)
        commands.before("kubectl", """[ "$2" = pods ] && printf '{"items": [{"a": "' && exec yes""")
        page = exporter.until(lambda page: page.sum("keel_source_failures_total", source="jobs") > 0)
        assert "a JSON record has over 32.0 MiB" in exporter.log.read_text()
        assert page.sum("keel_queue_jobs") == 1


def test_a_deadline_for_thousands_of_devices():
    plan = [*SMALL_PLAN, "--global-batch", 8192, "--tokens", "10T", "--pipeline", 1, "--top", 2]
    best = keel_json(*plan, "--deadline", "1d", "--price", 3, **within(256))[0]
    assert best["devices"] > 1000 and best["days"] <= 1
    assert best["cost"] == pytest.approx(3 * 24 * best["days"] * best["devices"])
    for fewer in (best["devices"] // 16 * 8, best["devices"] * 9 // 80 * 8):
        assert min(line["days"] for line in keel_json(*plan, "--devices", fewer)) > 1
    assert "meets the deadline" in refusal(*plan, "--deadline", "1m", **within(256))


def test_sequences_of_millions_of_tokens():
    plan = ["plan", "llama3-70b", "--cluster", "h100", "--devices", 5120, "--global-batch", 8, "--top", 1]
    [best] = keel_json(*plan, "--seq-len", 5_242_880, **within(256))
    assert best["tensor"] * best["context"] * best["data"] * best["pipeline"] == 5120
    assert best["context"] > 1 and best["peak_memory_gib"] < 80


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        *((f"--{axis} 1048577", "from 1 to 1048576") for axis in ("context", "expert", "shard")),
        ("--tokens 1.1e18", "from 1 to 1e18"),
        ("--tokens 1T --price 1.1e9", "--price: "),
    ],
)
def test_the_limits_of_a_plan(flags, words):
    assert words in refusal(*SMALL_PLAN, "--global-batch", 8, "--devices", 8, *flags.split(), **within(128))


def test_a_plan_is_corrected_by_many_long_runs(tmp_path):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    edit_json(run / "run.json", device="cuda")
    seconds = [0.01 + 1e-5 * (step % 101) for step in range(50_000)]
    write_lines(run / "metrics.jsonl", ({"step": i + 1, "step_seconds": s} for i, s in enumerate(seconds)))
    flags = ["--cluster", "h100", "--micro-batch", 2, "--recompute", "none", "--top", 1]
    [line] = keel_json("plan", *["--calibrate", run] * 20, *flags, **within(128))
    assert line["step_seconds"] == pytest.approx(statistics.median(seconds[1:]), rel=0.01)


def test_a_sweep_at_its_limit_and_past_it():
    study = ["simulate", "--generate", 10, "--devices", 64, "--threads", 1]
    loads = "load=" + ",".join(str(i / 10) for i in range(1, 101))
    lines = keel_json(*study, "--sweep", loads, "--sweep", "seed=1..100", **within(512))
    assert len({json.dumps(line["settings"]) for line in lines}) == 10_000
    [alone] = keel_json(*study, "--load", 7.7, "--seed", 77)
    [swept] = [line for line in lines if line["settings"] == {"load": "7.7", "seed": "77"}]
    assert (swept["utilization"], swept["by_size"]) == (alone["utilization"], alone["by_size"])
    for seeds in ("1..101", "1..1000000000000"):
        message = refusal(*study, "--sweep", loads, "--sweep", f"seed={seeds}", **within(128))
        assert "more than 10,000 combinations" in message


def test_a_sweep_writes_more_rows_than_fit_in_memory(tmp_path):
    study = ["simulate", "--generate", 5000, "--devices", 512, "--sweep", "seed=1..250", "--threads", 2]
    keel(*study, "--jobs", tmp_path / "jobs.csv", env={"MALLOC_ARENA_MAX": "1"}, **within(128))
    assert (tmp_path / "jobs.csv").stat().st_size > 128 * MIB
    with (tmp_path / "jobs.csv").open() as file:
        rows = collections.Counter(row[0] for row in csv.reader(file))
    assert list(rows.items()) == [("policy", 1), *((f"easy seed={seed}", 5000) for seed in range(1, 251))]


def test_a_folder_of_a_thousand_long_runs(tmp_path):
    write_lines(
        tmp_path / "metrics", ({"step": i, "loss": 1 / i, "tokens": 16 * i} for i in range(1, 20_001))
    )
    saves = ({"time": 1.8e9 + i, "kind": "checkpoint", "step": i} for i in range(1000))
    write_lines(tmp_path / "events", saves)
    settings = json.loads((STORED_RUN / "run.json").read_text())["settings"]
    names = [f"seed-{seed}/lr-{rate}" for seed in range(40) for rate in range(25)]
    for number, name in enumerate(names):
        run = tmp_path / "runs" / name
        run.mkdir(parents=True)
        for file in ("run.json", "about.json"):
            shutil.copy(STORED_RUN / file, run)
        edit_json(run / "run.json", settings=settings | {"seed": number})
        status = json.loads((STORED_RUN / "status.json").read_text())
        (run / "status.json").write_text(json.dumps(status | {"skipped_steps": 0}))
        for log in ("metrics", "events"):
            (run / f"{log}.jsonl").hardlink_to(tmp_path / log)
        (tmp_path / "runs" / f"link-{number}").symlink_to(name)
    (tmp_path / "runs" / "latest").symlink_to("seed-39")

    lines = keel_json("status", tmp_path / "runs", **within(128))
    assert [line["run"] for line in lines] == names
    assert [line["settings"] for line in lines] == [{"seed": str(number)} for number in range(1000)]
    assert {(line["step"], line["loss"]) for line in lines} == {(20_000, 1 / 20_000)}
    keel("report", tmp_path / "runs", **within(256))
    page = (tmp_path / "runs" / "report.html").read_text()
    assert "shows 16 of these 1000 runs" in page and all(f">{name}<" in page for name in names)
    named = [tmp_path / "runs" / name for name in names]
    assert "at most 16" in refusal("report", *named, "--out", tmp_path / "a.html", **within(128))
