"""A real Kubernetes on this machine, in namespaces of its own, so that nothing outlives it.

`ControlPlane` takes manifests and makes pods, but runs none. Its namespace "team" enforces the restricted Pod
Security level. The kubectl that it puts on PATH belongs to a user who may only edit that namespace.
kubernetes_node.py adds a node.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.programs import CACHE

TOOLS = CACHE / "kubernetes" / "bin"
NAMESPACE = "team"
UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

CONTROL_PLANE = """
set -eu
ip link set lo up
openssl genrsa -out account.key 2048 2>/dev/null
etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 \
  --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380 >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
  --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types InternalIP \
  --service-account-issuer test --service-account-key-file account.key \
  --service-account-signing-key-file account.key >apiserver.log 2>&1 &
until kubectl --kubeconfig admin.json get --raw /readyz >/dev/null 2>&1; do kill -0 $!; sleep 0.5; done
kube-controller-manager --kubeconfig admin.json --leader-elect=false --secure-port 0 \
  --service-account-private-key-file account.key --root-ca-file certs/apiserver.crt >controller.log 2>&1 &
"""
# The kernel ends all other processes with the first, and that ends when its input closes.
READY = "echo ready; read -r _ || true"


def kubeconfig(user):
    server = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": user, "user": {"token": f"{user}-token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": NAMESPACE}}],
        "current-context": "test",
    }


def resource(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields


class ControlPlane:
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"

    def __enter__(self):
        if not (TOOLS / "kube-apiserver").exists():
            pytest.skip(f"{TOOLS} is missing; ./run test installs it")
        # Not pytest's folder, whose path can be too long for sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="kube-"))
        self._init = None
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._init:
            self._init.communicate()
        shutil.rmtree(self.folder)

    def kubectl(self, *arguments, user="admin", status=0, input=None):
        command = [self.folder / "bin" / "kubectl", "--kubeconfig", self.folder / f"{user}.json", *arguments]
        result = subprocess.run(command, input=input, capture_output=True, encoding="utf-8", check=False)
        assert status in (None, result.returncode), result.stderr
        return result

    def create(self, *objects):
        self.kubectl("create", "-f", "-", input="".join(map(json.dumps, objects)))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)

    def pods(self, job):
        return self.get("pods", f"--selector=job-name={job}")["items"]

    def conditions(self, job):
        found = self.get("job", job)["status"].get("conditions", [])
        return {condition["type"] for condition in found if condition["status"] == "True"}

    def wait_until(self, condition, seconds=300):
        """Polls until `condition` gives something true, and returns it."""
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"waited in vain\n{self.describe()}"
            time.sleep(0.5)
        return result

    def describe(self):
        asked = [("get", "events"), ("get", "pods"), ("logs", "--prefix", "--tail=30", "--selector=job-name")]
        return "".join(self.kubectl(*words, status=None).stdout for words in asked)

    def _command(self):
        """What starts the cluster's first process, and the script that it runs."""
        start = [UNSHARE[0], "--user", "--map-root-user", *UNSHARE[1:]]
        probe = subprocess.run(
            [*start, "ip", "link"], env={"PATH": self.path}, capture_output=True, check=False
        )
        if probe.returncode != 0:
            pytest.skip(f"this needs iproute2 and the right to make namespaces: {probe.stderr}")
        return start, f"PATH={TOOLS}:$PATH" + CONTROL_PLANE

    def _start(self):
        (self.folder / "tokens.csv").write_text("admin-token,admin,1,system:masters\neditor-token,editor,2\n")
        for user in ("admin", "editor"):
            (self.folder / f"{user}.json").write_text(json.dumps(kubeconfig(user)))
        start, script = self._command()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        variables = {"PATH": self.path, "HOME": str(self.folder)}
        self._init = subprocess.Popen(
            [*start, "bash", "-c", script + READY], cwd=self.folder, env=variables, **pipes
        )
        assert self._init.stdout.readline() == "ready\n", "the cluster did not start"

        as_owner = "" if os.geteuid() == 0 else "--user --preserve-credentials"
        program = self.folder / "bin" / "kubectl"
        program.parent.mkdir()
        enter = f"nsenter --target {self._init.pid} {as_owner} --net"
        program.write_text(f'#!/bin/sh\nKUBECACHEDIR={self.folder}/cache exec {enter} {TOOLS}/kubectl "$@"\n')
        program.chmod(0o755)
        self.variables = {
            "PATH": f"{program.parent}:{os.environ['PATH']}",
            "KUBECONFIG": str(self.folder / "editor.json"),
        }
        self.add_namespace(NAMESPACE)

    def add_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create(resource("Namespace", name, metadata={"name": name, "labels": labels}))
        self.kubectl("-n", name, "create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor")
        self.wait_until(lambda: self.get("-n", name, "serviceaccounts")["items"])
        may = ("-n", name, "auth", "can-i", "create", "jobs")
        self.wait_until(lambda: self.kubectl(*may, user="editor", status=None).returncode == 0)
