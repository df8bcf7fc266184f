"""A control plane with a scheduler, and nodes, pods and Kueue's objects whose status a test writes."""

import contextlib
import json
import os
import signal
import time
import uuid
from pathlib import Path

from support.kubernetes import ControlPlane, kubeconfig, resource
from support.programs import ROOT

KUEUE = "kueue.x-k8s.io"


def container(gpus, name="main", cpus="1", resource="nvidia.com/gpu"):
    limits = ({resource: gpus} if gpus else {}) | ({"cpu": cpus} if cpus else {})
    return {"name": name, "image": "none", "resources": {"limits": limits}}


def reference(version, kind, name, uid=None):
    return {"apiVersion": version, "kind": kind, "name": name, "uid": uid or str(uuid.uuid4())}


def metadata(team, name, owner=None):
    """`owner` is the controller's API version, kind and name."""
    owners = [reference(*owner) | {"controller": True}] if owner else []
    return {"namespace": team, "name": name, "ownerReferences": owners}


def pod(team, name, owner=None, **spec):
    return resource("Pod", name, metadata=metadata(team, name, owner), spec=spec)


def template(gpus, **fields):
    return {"spec": {"restartPolicy": "Never", "containers": [container(gpus)]} | fields}


def job(team, name, pods, gpus, pool, queue=None, owner=None, **fields):
    """It is suspended if it has a queue, as Kueue would make it."""
    spec = {"completions": pods, "parallelism": pods, "suspend": bool(queue)} | fields
    spec["template"] = template(gpus, nodeSelector={"pool": pool})
    labels = {"labels": {f"{KUEUE}/queue-name": queue} if queue else {}}
    return resource(
        "Job", name, apiVersion="batch/v1", metadata=metadata(team, name, owner) | labels, spec=spec
    )


def definition(kind):
    """One of Kueue's resources, with any fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {
        "name": "v1beta2",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    }
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": KUEUE, "scope": "Namespaced", "names": names, "versions": [version]}
    return resource(
        "CustomResourceDefinition",
        f"{names['plural']}.{KUEUE}",
        apiVersion="apiextensions.k8s.io/v1",
        spec=spec,
    )


class Site(ControlPlane):
    """`exporter_variables` make kubectl the service account that Keel ships."""

    def _command(self):
        start, script = super()._command()
        # Nodes stay as they are written, though they send no heartbeats.
        script = script.replace(
            "kube-controller-manager", "kube-controller-manager --node-monitor-grace-period 24h"
        )
        options = "--kubeconfig admin.json --leader-elect=false --secure-port 0"
        return start, f"{script}kube-scheduler {options} >scheduler.log 2>&1 &\n"

    def _start(self):
        super()._start()
        self.kubectl("apply", "-f", ROOT / "monitoring" / "keel-exporter-rbac.yml")
        config = kubeconfig("exporter")
        token = self.kubectl("-n", "keel-monitoring", "create", "token", "keel-exporter").stdout.strip()
        config["users"][0]["user"]["token"] = token
        (self.folder / "exporter.json").write_text(json.dumps(config))
        self.exporter_variables = self.variables | {"KUBECONFIG": str(self.folder / "exporter.json")}

    @contextlib.contextmanager
    def without_controllers(self):
        def children(pid):
            return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

        [shell] = children(self._init.pid)
        [manager] = (pid for pid in children(shell) if "controller" in Path(f"/proc/{pid}/comm").read_text())
        os.kill(int(manager), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(int(manager), signal.SIGCONT)

    def add_team(self, name):
        self.kubectl("create", "namespace", name)
        self.wait_until(lambda: self.get("-n", name, "serviceaccounts")["items"])

    def add_nodes(self, names, gpus, labels):
        amounts = {"cpu": "64", "memory": "1Ti", "pods": "110"} | gpus
        status = {
            "capacity": amounts,
            "allocatable": amounts,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.create(
            *(
                resource("Node", name, metadata={"name": name, "labels": labels}, status=status)
                for name in names
            )
        )

    def set_status(self, kind, name, team="default", **status):
        patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
        self.kubectl("-n", team, "patch", kind, name, *patch)

    def set_conditions(self, kind, name, team="default", **conditions):
        """Each is a status, a reason and perhaps a message."""
        now = {"lastTransitionTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
        keys = ("type", "status", "reason", "message")
        listed = [now | dict(zip(keys, (key, *fields), strict=False)) for key, fields in conditions.items()]
        self.set_status(kind, name, team, conditions=listed)

    def pods_of(self, team, job_name):
        found = self.get("-n", team, "pods", f"--selector=job-name={job_name}")["items"]
        return [each["metadata"]["name"] for each in found]

    def end_pod(self, team, name, phase, reason=""):
        end = {"exitCode": int(phase == "Failed"), "reason": reason}
        first = self.get("-n", team, "pod", name)["spec"]["containers"][0]["name"]
        status = {"name": first, "image": "none", "imageID": "", "ready": False, "restartCount": 0}
        self.set_status(
            "pod", name, team, phase=phase, containerStatuses=[status | {"state": {"terminated": end}}]
        )

    def add_kueue(self):
        self.create(definition("Workload"), definition("LocalQueue"))
        self.wait_until(lambda: self.kubectl("get", "workloads,localqueues", status=None).returncode == 0)

    def add_queue(self, team, name, is_active):
        spec = {"clusterQueue": "all"}
        self.create(
            resource(
                "LocalQueue", name, apiVersion=f"{KUEUE}/v1beta2", metadata=metadata(team, name), spec=spec
            )
        )
        self.set_conditions("localqueue", name, team, Active=(is_active, "Ready"))

    def add_workload(self, team, name, queue, count, gpus, owner=None, pods=(), admitted=False, **conditions):
        """An owner that exists is named by its real id, or the Workload would be collected as garbage."""

        def uid(kind, of):
            return self.get("-n", team, kind, of)["metadata"]["uid"]

        about = metadata(team, name, (*owner, uid("job", owner[2])) if owner and owner[1] == "Job" else owner)
        about["ownerReferences"] += [reference("v1", "Pod", each, uid("pod", each)) for each in pods]
        spec = {"queueName": queue, "podSets": [{"name": "main", "count": count, "template": template(gpus)}]}
        self.create(resource("Workload", name, apiVersion=f"{KUEUE}/v1beta2", metadata=about, spec=spec))
        if admitted:
            conditions |= {"QuotaReserved": ("True", "QuotaReserved"), "Admitted": ("True", "Admitted")}
        self.set_conditions("workload", name, team, **conditions)
