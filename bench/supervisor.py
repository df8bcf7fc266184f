"""What following many ranks costs the supervisor, with simulated ones on loopback."""

import argparse
import json
import subprocess
import tempfile

from workload import BUILD, processor_name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=16384)
    parser.add_argument("--step-seconds", type=float, default=2)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--save-every", type=int, default=6)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments = [folder, given.ranks, given.step_seconds, given.steps, given.save_every]
        output = subprocess.check_output([BUILD / "bench_supervisor", *map(str, arguments)])
    ranks, report = map(json.loads, output.splitlines())
    print(f"{processor_name()}; {given.ranks} ranks; steps of {given.step_seconds} s")
    wait = ranks["wait_seconds_a_step"]
    print(f"The ranks wait {1000 * wait:.3f} ms a step, {wait / given.step_seconds:.4%} of it")
    print(f"The supervisor: {report['cores']:.2f} cores, {report['cpu_seconds_a_step']:.2f} s a step")
    verdict = "named" if report["is_named"] else "NOT named"
    seconds, cores = report["seconds_to_name_it"], report["cores_in_a_hang"]
    print(f"A frozen rank: {verdict} in {seconds:.1f} s, on {cores:.2f} cores")


if __name__ == "__main__":
    main()
