"""Stands in for squeue and sinfo: prints the rows in a file of JSON lines in the format asked for."""

import json
import os
import sys

rows, *arguments = sys.argv[1:]
given = [word.removeprefix("--Format=") for word in arguments if word.startswith("--Format=")]
fields = [field.split(":", 1) for field in (given[0] if given else os.environ["SQUEUE_FORMAT2"]).split(",")]
with open(rows) as lines:
    for row in map(json.loads, lines):
        text = "".join(f"{row[name]}{suffix}" for name, suffix in fields) + "\n"
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
