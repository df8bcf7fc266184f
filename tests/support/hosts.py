"""Two hosts, "first" at 10.7.0.1 and "second" at 10.7.0.2, in namespaces of the test's own."""

import os
import subprocess

import pytest

NAMESPACES = ["unshare", "--user", "--map-root-user", "--net", "--uts"]
SET_UP = """
set -eu
hostname first
unshare --net --uts sh -c 'hostname second; exec sleep 300' &
export SECOND=$!
trap 'grep near /proc/net/dev > traffic; kill $SECOND' EXIT
until [ "$(nsenter --target $SECOND --uts hostname)" = second ]; do sleep 0.05; done
ip link add near type veth peer name far netns $SECOND
ip address add 10.7.0.1/24 dev near; ip link set near up; ip link set lo up
nsenter --target $SECOND --net sh -c 'ip address add 10.7.0.2/24 dev far; ip link set far up'
nsenter --target $SECOND --net ip link set lo up
"$@"
"""
# Stands in for ssh. Any other host is down, and the second has a kernel log of its own.
SSH = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
[ "$1" != 10.7.0.1 ] || { shift; exec sh -c "$*"; }
[ "$1" = 10.7.0.2 ] || { echo "ssh: connect to host $1: No route to host" >&2; exit 255; }
shift
unset KEEL_RANK_SECRET
KEEL_KERNEL_LOG=$(dirname "$0")/second.log exec nsenter --target "$SECOND" --net --uts sh -c "$*"
"""


def two_hosts(folder, **variables):
    """The options of Run.start for a command on the first host. It leaves the link's counts in `traffic`."""
    path = f"{folder}:{os.environ['PATH']}:/usr/sbin:/sbin"
    command = [*NAMESPACES, "ip", "link", "add", "type", "veth"]
    probe = subprocess.run(command, env={"PATH": path}, capture_output=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"this needs iproute2 and the right to make network namespaces: {probe.stderr}")
    (folder / "ssh").write_text(SSH)
    (folder / "ssh").chmod(0o755)
    (folder / "second.log").touch()
    mpi = {
        "PRTE_MCA_plm_ssh_agent": str(folder / "ssh"),
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm,tcp",
    }
    environment = os.environ | {"PATH": path} | mpi | variables
    return {"wrapper": [*NAMESPACES, "bash", "-c", SET_UP, "two-hosts"], "cwd": folder, "env": environment}
