"""What following many ranks costs the supervisor, with simulated ones on loopback."""

import argparse
import json
import subprocess

from workload import BUILD, processor_name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=16384)
    parser.add_argument("--step-seconds", type=float, default=2)
    parser.add_argument("--steps", type=int, default=5)
    given = parser.parse_args()
    command = [BUILD / "bench_supervisor", given.ranks, given.step_seconds, given.steps]
    report = json.loads(subprocess.check_output([str(word) for word in command]))
    print(f"{processor_name()}; {given.ranks} ranks; steps of {given.step_seconds} s")
    print(f"Training: {report['cores']:.2f} cores, {report['processor_seconds_a_step']:.2f} s a step")
    verdict = "named" if report["is_named"] else "NOT named"
    seconds, cores = report["seconds_to_name_it"], report["cores_in_a_hang"]
    print(f"A frozen rank: {verdict} in {seconds:.1f} s, on {cores:.2f} cores")


if __name__ == "__main__":
    main()
