import csv

import pytest

from support.programs import keel_json


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def replay(tmp_path, write):
    """Replays jobs, each a dict, under a policy's TOML. Gives the summary, with the jobs' rows as "rows"."""

    def replay(jobs, policy="", *flags):
        with (tmp_path / "trace.csv").open("w", newline="") as file:
            writer = csv.DictWriter(
                file, dict.fromkeys(["id", "submit", *(key for job in jobs for key in job)])
            )
            writer.writeheader()
            writer.writerows({"id": number, "submit": 0} | job for number, job in enumerate(jobs))
        arguments = ["--policy", write("policy.toml", policy), "--jobs", tmp_path / "jobs.csv", *flags]
        [summary] = keel_json("simulate", tmp_path / "trace.csv", *arguments)
        with (tmp_path / "jobs.csv").open(newline="") as file:
            rows = sorted(csv.DictReader(file), key=lambda row: int(row["id"]))
        return summary | {
            "rows": rows,
            "starts": [int(row["start"]) if row["start"] else None for row in rows],
        }

    return replay
