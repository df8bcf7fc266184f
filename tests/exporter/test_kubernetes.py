"""The exporter against a real API server, Job controller and scheduler, and the panels on a real Prometheus.

There is no kubelet and no Kueue, so the tests write the status that those would.
"""

import random
import re
import shutil
import time

import pytest

from support.exporter import Exporter, publish
from support.kubernetes_objects import Site, container, job, pod
from support.prometheus import Prometheus, panels

H100 = "NVIDIA-H100-80GB-HBM3"
NO_QUOTA = (
    "couldn't assign flavors to pod set main: insufficient unused quota for nvidia.com/gpu in flavor h100, "
    "8 more needed"
)


@pytest.fixture(scope="module")
def site():
    with Site() as started:
        yield started


def watch(site, folder, *arguments):
    return Exporter(
        folder, "--kubernetes", "--timeout=5m", *arguments, env=site.exporter_variables, interval=1
    )


def states(page, team):
    return {labels["job_id"]: labels["state"] for labels, _ in page.select("keel_job_info", team=team)}


def test_nodes_are_as_full_as_kubectl_says(site, tmp_path):
    draw = random.Random(1)

    def some(name):
        cpus = draw.choice([None, "250m", "1", "1.5", "2e0"])
        made = container(draw.randrange(3), name, cpus, "amd.com/gpu")
        return made | draw.choice([{}, {"restartPolicy": "Always"}]) if name.startswith("init") else made

    site.add_team("random")
    names = [f"amd{i}" for i in range(6)]
    site.add_nodes(names, {"amd.com/gpu": "64"}, {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"})
    pods = []
    for i in range(30):
        first, lasting = (
            [some(f"{kind}{k}") for k in range(draw.randint(1, 3))] for kind in ("init", "main")
        )
        pods.append(
            pod("random", f"p{i}", nodeName=draw.choice(names), initContainers=first, containers=lasting)
        )
    site.create(*pods)
    site.end_pod("random", "p0", "Succeeded")
    with watch(site, tmp_path) as exporter:
        page = exporter.fresh()
    for name in names:
        gpus = re.search(
            r"Allocated resources:.*amd.com/gpu +(\d+)", site.kubectl("describe", "node", name).stdout, re.S
        )
        assert page.sum("keel_node_allocated_gpus", node=name, model="AMD_Instinct_MI300X_OAM") == int(
            gpus[1]
        )
    cpus = re.findall(r"\n  cpu +([\de-]+)(m?) \(", site.kubectl("describe", "nodes").stdout)
    thousandths = sum(round(float(count) * (1 if unit else 1000)) for count, unit in cpus)
    assert page.sum("keel_cpus", state="allocated") == thousandths / 1000 > 30
    assert page.sum("keel_source_failures_total") == page.sum("keel_source_skipped_records") == 0
    assert "/p1" not in page.text and len(states(page, "random")) == 29


def test_nodes_states_and_models(site, tmp_path):
    site.add_team("nodes")
    intel = {"gpu.intel.com/i915": "4", "gpu.intel.com/millicores": "4000"}
    names = ["free.example.org", "daemon", "part", "full", "draining", "drained", "down", "sick"]
    site.add_nodes(names, intel, {"gpu.intel.com/product": "Max_1550"})
    site.add_nodes(
        ["sliced"], {"nvidia.com/gpu": "1", "nvidia.com/mig-1g.10gb": "7"}, {"nvidia.com/gpu.product": "A100"}
    )
    site.set_status("node", "sick", allocatable={"gpu.intel.com/i915": "3"})
    site.set_conditions("node", "down", Ready=("Unknown", "NodeStatusUnknown"))
    site.kubectl("cordon", "draining", "drained")
    taken = {"part": 1, "full": 4, "draining": 2}
    site.create(
        *(
            pod("nodes", n, nodeName=n, containers=[container(g, resource="gpu.intel.com/i915")])
            for n, g in taken.items()
        ),
        pod(
            "nodes", "slice", nodeName="sliced", containers=[container(2, resource="nvidia.com/mig-1g.10gb")]
        ),
        pod(
            "nodes",
            "agent",
            nodeName="daemon",
            containers=[container(0)],
            owner=("agents.example.org/v1", "Agent", "a"),
        ),
    )
    with watch(site, tmp_path, "--show-names") as exporter:
        page = exporter.fresh()
    found = {labels["host"]: labels["state"] for labels, _ in page.select("keel_node_info")}
    assert [found[name.split(".")[0]] for name in names] == [
        "idle", "idle", "mixed", "allocated", "draining", "drained", "down", "idle",
    ]  # fmt: skip
    assert page.by("keel_gpus", "state", model="Max_1550") == {"allocated": 7, "idle": 14, "unavailable": 11}
    assert page.by("keel_gpus", "state", model="mig-1g.10gb") == {"allocated": 2, "idle": 5}
    assert page.by("keel_gpus", "state", model="A100") == {"idle": 1}
    assert set(states(page, "nodes")) == {f"nodes/pod/{name}" for name in [*taken, "slice"]}


def test_how_jobs_end(site, tmp_path):
    site.add_team("ends")
    site.add_nodes(["e1"], {"nvidia.com/gpu": "8"}, {"pool": "ends"})
    site.add_nodes(["e2"], {"nvidia.com/gpu": "1"}, {"pool": "doomed"})
    site.add_nodes(["e3"], {"nvidia.com/gpu": "1"}, {"pool": "wanted"})
    site.kubectl("create", "priorityclass", "urgent", "--value=100")
    pools = dict.fromkeys(["completed", "failed", "out-of-memory", "timeout", "cancelled"], "ends")
    pools |= {"node-fail": "doomed", "preempted": "wanted"}
    with watch(site, tmp_path, "--show-names") as exporter:
        exporter.after_change("jobs", "hours")
        site.create(
            *(
                job("ends", name, 1, 1, pool, queue=name, suspend=False, backoffLimit=0)
                for name, pool in pools.items()
            )
        )
        exporter.until(lambda page: list(states(page, "ends").values()) == ["running"] * len(pools))
        exporter.after_change("hours")
        pods = {name: site.pods_of("ends", name)[0] for name in pools}
        site.end_pod("ends", pods["completed"], "Succeeded")
        site.end_pod("ends", pods["failed"], "Failed")
        site.end_pod("ends", pods["out-of-memory"], "Failed", "OOMKilled")
        site.kubectl("-n", "ends", "patch", "job", "timeout", "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
        site.kubectl("-n", "ends", "delete", "job", "cancelled", "--cascade=foreground", "--wait=false")
        site.kubectl("taint", "node", "e2", "broken:NoExecute")
        site.create(
            pod(
                "ends",
                "urgent",
                containers=[container(1)],
                nodeSelector={"pool": "wanted"},
                priorityClassName="urgent",
            )
        )
        stopping = ["timeout", "cancelled", "node-fail", "preempted"]
        for name in stopping:
            site.wait_until(
                lambda n=name: "deletionTimestamp" in site.get("-n", "ends", "pod", pods[n])["metadata"]
            )
        exporter.after_change("jobs", "hours")
        # The Jobs have not yet heard that their pods are gone.
        with site.without_controllers():
            site.kubectl("-n", "ends", "delete", "pod", "--force", *(pods[name] for name in stopping))
            exporter.after_change("jobs", "hours")
        page = exporter.until(lambda page: page.sum("keel_jobs_ended_total", team="ends") >= len(pools))
    assert page.by("keel_jobs_ended_total", "queue", "outcome", team="ends") == {
        (name, name.replace("-", "_")): 1 for name in pools
    }
    assert all(page.sum("keel_queue_wait_seconds_count", queue=name) == 1 for name in pools)


def test_pods_are_grouped_under_their_workload(site, tmp_path):
    site.add_kueue()
    site.add_team("groups")
    site.add_nodes(["g1"], {"nvidia.com/gpu": "64"}, {"pool": "groups"})
    placed = {"nodeName": "g1", "containers": [container(1)]}
    job_set, ray = ("jobset.x-k8s.io/v1alpha2", "JobSet", "set"), ("ray.io/v1", "RayJob", "ray")
    nested = pod("groups", "head", owner=("ray.io/v1", "RayCluster", "inner"), **placed)
    nested["metadata"]["annotations"] = {"kueue.x-k8s.io/workload": "ray-1"}
    site.create(
        nested,
        *(job("groups", f"set-{i}", 2, 1, "groups", owner=job_set) for i in range(2)),
        *(pod("groups", f"member{i}", **placed) for i in range(3)),
        *(
            pod("groups", f"server{i}", owner=("serving.example.org/v1", "Server", "s"), **placed)
            for i in range(2)
        ),
    )
    site.add_workload("groups", "set-1", "q", 4, 1, owner=job_set, admitted=True)
    site.add_workload("groups", "ray-1", "q", 1, 1, owner=ray, admitted=True)
    site.add_workload("groups", "gang", "q", 3, 1, pods=[f"member{i}" for i in range(3)], admitted=True)
    site.add_workload("groups", "prebuilt", "q", 2, 4)
    with watch(site, tmp_path, "--show-names") as exporter:
        page = exporter.until(lambda page: page.sum("keel_node_allocated_gpus", node="g1") == 10)
    assert {name: page.sum("keel_job_gpus", job_id=name) for name in states(page, "groups")} == {
        "groups/jobset/set": 4, "groups/rayjob/ray": 1, "groups/workload/gang": 3, "groups/server/s": 2,
        "groups/workload/prebuilt": 8,
    }  # fmt: skip
    assert page.by("keel_queue_gpus", "state", queue="q") == {"running": 8, "pending": 8}


def test_without_the_right_to_list_pods_no_node_seems_free(site, tmp_path):
    site.add_nodes(["unseen"], {"nvidia.com/gpu": "8"}, {})
    site.kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
    site.kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=editor")
    with Exporter(tmp_path, "--kubernetes", env=site.variables, interval=1) as exporter:
        page = exporter.until(
            lambda p: (
                p.sum("keel_source_failures_total", source="jobs")
                and not p.sum("keel_source_stale", source="nodes")
            )
        )
    assert "keel_gpus" not in page.samples and "is forbidden" in exporter.log.read_text()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="apt-get install prometheus")
def test_the_dashboards_serve_a_cluster_with_kueue(tmp_path, shared):
    with Site() as site:
        site.add_kueue()
        site.add_nodes(
            ["h1", "h2", "h3"], {"nvidia.com/gpu": "8"}, {"nvidia.com/gpu.product": H100, "pool": "h"}
        )
        for team in ("swiss", "vision"):
            site.add_team(team)
        site.add_queue("swiss", "main", "True")
        site.add_queue("vision", "main", "True")
        site.add_queue("vision", "closed", "False")
        site.set_conditions("node", "h3", Ready=("False", "KubeletNotReady"))
        waiting = {
            "train": {"QuotaReserved": ("False", "Pending", NO_QUOTA)},
            "quota": {"QuotaReserved": ("False", "Pending", NO_QUOTA)},
            "checks": {"QuotaReserved": ("True", "QuotaReserved")},
            "typo": {"QuotaReserved": ("False", "Inadmissible", "LocalQueue mian doesn't exist")},
        }
        for name, conditions in waiting.items():
            team, queue = "swiss" if name == "train" else "vision", "mian" if name == "typo" else "main"
            site.create(job(team, name, 2, 6, "h", queue=queue))
            site.add_workload(team, f"job-{name}", queue, 2, 6, owner=("batch/v1", "Job", name), **conditions)
        site.create(job("vision", "paused", 1, 1, "h", suspend=True), job("vision", "large", 1, 9, "h"))

        with (
            watch(site, tmp_path, "--show-names", "--runs", shared) as exporter,
            Prometheus(tmp_path, exporter) as prometheus,
        ):
            page = exporter.until(lambda page: page.sum("keel_queue_pending_jobs", reason="resources") == 2)
            waits = [labels for labels, _ in page.select("keel_job_wait_seconds")]
            assert {(labels["job_id"], labels["reason"]) for labels in waits} == {
                ("swiss/train", "limit"), ("vision/quota", "limit"), ("vision/checks", "resources"),
                ("vision/typo", "queue_closed"), ("vision/paused", "held"), ("vision/large", "resources"),
            }  # fmt: skip
            details = {labels["job_id"]: labels.get("detail") for labels in waits}
            assert details["swiss/train"].startswith("insufficient unused quota for nvidia.com/gpu")
            assert "Insufficient nvidia.com/gpu" in details["vision/large"]
            assert exporter.fresh().by("keel_queue_open", "queue") == {"main": 1}
            prometheus.wait_for('keel_jobs_ended_total{team="swiss"}')

            admitted = {"QuotaReserved": ("True", "QuotaReserved"), "Admitted": ("True", "Admitted")}
            site.set_conditions("workload", "job-train", "swiss", **admitted)
            site.kubectl("-n", "swiss", "patch", "job", "train", "-p", '{"spec": {"suspend": false}}')
            page = exporter.until(lambda page: page.sum("keel_job_pod_info") == 2)
            assert page.by("keel_team_gpus", "team", "state") == {
                ("swiss", "running"): 12,
                ("vision", "pending"): 46,
            }
            pods = site.get("-n", "swiss", "pods")["items"]
            prometheus.show_gpus(
                {
                    "Hostname": each["spec"]["nodeName"],
                    "gpu": gpu,
                    "namespace": "swiss",
                    "pod": each["metadata"]["name"],
                }
                for each in pods
                for gpu in range(2, 8)
            )
            began = time.time()

            def train():
                seconds = time.time() - began
                figures = {"kept_seconds": seconds / 2, "lost_seconds": {"saving": seconds / 4}, "mfu": 0.4}
                figures |= {"devices": 12, "energy_joules": {"nvml": 1000 * seconds}}
                figures["restarts"] = {"crash": int(seconds)}
                publish(shared / "kubernetes-train-0.json", scheduler="kubernetes", job_id="train", **figures)

            def shown(board, title, *labels):
                rows = prometheus.wait_for(dict(panels(board))[title][0], train)
                return {tuple(row.get(label) for label in labels): value for row, value in rows}

            prometheus.wait_for("keel:job_idle_gpus:count")
            assert shown("operators", "Free GPUs", "model") == {(H100,): 4}
            assert shown("operators", "GPUs out of service") == {(): 8}
            assert shown("operators", "Nodes that need attention", "node", "reason") == {
                ("h3", "KubeletNotReady"): 1
            }
            assert shown("operators", "Jobs with idle GPUs", "job_id", "team") == {
                ("swiss/train", "swiss"): 12
            }
            prometheus.wait_for('ALERTS{alertname="KeelGpuFailed"}')
            assert ("KeelGpuFailed", "79") in shown("operators", "Alerts", "alertname", "xid")
            assert shown("researchers", "Alerts", "alertname", "run") == {("KeelRestartLoop", "swiss"): 1}
            prometheus.wait_for('keel_run_info{job_id="swiss/train", user="swiss", team="swiss"}', train)
            prometheus.wait_for('rate(keel_gpu_seconds_total{use="useful", team="swiss"}[1m]) > 0', train)
            created = site.get("-n", "swiss", "workload", "job-train")["metadata"]["creationTimestamp"]
            bound = min(each["status"]["conditions"][0]["lastTransitionTime"] for each in pods)
            first, last = (
                time.mktime(time.strptime(text, "%Y-%m-%dT%H:%M:%SZ")) for text in (created, bound)
            )
            assert exporter.fresh().by("keel_queue_wait_seconds_sum", "queue") == {"main": last - first}

            # These need node_exporter, a scheduler's shares, reservations or estimates, or an event to come.
            absent = r"keel:(host|job_cpu|job_storage)|fair_share|reservation|job_start|node_fail"
            for board in ("operators", "researchers", "executives"):
                for expression in (each for _, queries in panels(board) for each in queries):
                    if not re.search(absent, expression):
                        prometheus.wait_for(expression, train)

            site.set_conditions(
                "workload", "job-train", "swiss", **admitted, Evicted=("True", "NodeFailures")
            )
            site.kubectl("-n", "swiss", "patch", "job", "train", "-p", '{"spec": {"suspend": true}}')
            site.kubectl("-n", "swiss", "delete", "pods", "--all", "--force")
            assert shown("operators", "Jobs lost to failed nodes", "queue", "team") == {("main", "swiss"): 1}
            assert shown("executives", "Jobs by outcome", "outcome")["node_fail",] == 1
            assert prometheus.unhealthy_rules() == []
            exporter.fresh().assert_passes_promtool()


def test_a_run_is_matched_to_its_job_by_name_and_user(tmp_path, commands, shared):
    """With a stand-in for kubectl."""

    def running(team, name, **fields):
        made = job(team, name, 1, 8, "any")
        made["spec"]["template"]["spec"] |= fields
        return made, pod(
            team, f"{name}-0", owner=("batch/v1", "Job", name), nodeName="n", containers=[container(8)]
        )

    other = {"securityContext": {"runAsUser": shared.stat().st_uid + 1}}
    made = [
        running("a", "secret"),
        running("a", "theirs", **other),
        running("a", "twice"),
        running("b", "twice"),
    ]
    commands.kubectl("jobs", *(each for each, _ in made))
    commands.kubectl("pods", *(each for _, each in made))
    for name in ("secret", "theirs", "twice"):
        publish(shared / f"kubernetes-{name}.json", scheduler="kubernetes", job_id=name, run=name[::-1])
    with Exporter(tmp_path, "--kubernetes", "--runs", shared, env=commands.env) as exporter:
        page = exporter.after_change("jobs", "hours")
    assert page.by("keel_refused_run_files", "reason") == {"forged": 1}
    assert page.by("keel_run_info", "run", "team") == {("terces", "a"): 1, ("eciwt", ""): 1}
    ((labels, _),) = page.select("keel_run_info", run="terces")
    assert page.sum("keel_job_gpus", job_id=labels["job_id"]) == 8 and "secret" not in page.text


def test_what_a_run_saves_as_its_job_is_deleted_is_useful(tmp_path, commands, shared):
    owner = ("batch/v1", "Job", "train")
    placed = pod("a", "train-0", owner, nodeName="n", containers=[container(8)])
    placed["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    commands.kubectl("pods", placed)
    file, about = shared / "a.json", {"scheduler": "kubernetes", "job_id": "train", "lost_seconds": {}}
    publish(file, kept_seconds=0, **about)
    with Exporter(tmp_path, "--kubernetes", "--runs", shared, env=commands.env) as exporter:
        exporter.after_change("runs", "jobs", "hours", "jobs", "hours")
        commands.kubectl("pods")
        assert exporter.after_change("jobs", "hours").sum("keel_gpu_seconds_total") == 0
        publish(file, kept_seconds=1000, state="stopped", **about)
        assert set(exporter.after_change("runs", "hours").by("keel_gpu_seconds_total", "use")) == {"useful"}


def test_damaged_objects_never_end_the_exporter(tmp_path, commands):
    """Members of valid objects are replaced at random by values of other types."""
    draw = random.Random(1)
    odd = [None, -1, 1e300, 2**64, "", "9" * 400, '"\n\\', "-5", "1e99", [], [[]], {}, True]

    def damaged(value):
        if draw.random() < 0.05:
            return draw.choice(odd)
        if isinstance(value, dict):
            return {key: damaged(member) for key, member in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    jobs = [job("t", f"j{i}", 2, 4, "any") for i in range(300)]
    pods = [
        pod("t", f"p{i}", owner=("batch/v1", "Job", f"j{i}"), nodeName="n", containers=[container(4)])
        for i in range(300)
    ]
    commands.kubectl("jobs", *map(damaged, jobs))
    commands.kubectl("pods", *map(damaged, pods), pod("whole", "p", nodeName="n", containers=[container(3)]))
    with Exporter(tmp_path, "--kubernetes", "--show-names", env=commands.env) as exporter:
        page = exporter.fresh()
    assert page.by("keel_team_gpus", "state", team="whole") == {"running": 3}
    assert page.sum("keel_source_skipped_records") > 0
    assert all(0 <= value < 1e10 for series in page.samples.values() for value in series.values())
