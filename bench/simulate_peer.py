"""Replays a trace in the Standard Workload Format under AccaSim's EASY backfill, for bench/simulate.py.

usage: simulate_peer.py TRACE PROCESSORS FOLDER
"""

import collections
import collections.abc
import json
import sys
from pathlib import Path

# AccaSim 1.1.3 imports this from where it was before Python 3.10.
collections.Mapping = collections.abc.Mapping  # type: ignore[attr-defined]


def main() -> None:
    from accasim.base.allocator_class import FirstFit  # type: ignore[import-untyped,import-not-found,unused-ignore]
    from accasim.base.scheduler_class import EASYBackfilling  # type: ignore[import-untyped,import-not-found,unused-ignore]
    from accasim.base.simulator_class import Simulator  # type: ignore[import-untyped,import-not-found,unused-ignore]

    trace, processors, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    # One node with all processors is Keel's pool, and AccaSim's quickest layout.
    system = {"groups": {"all": {"core": processors, "mem": 10**12}}, "resources": {"all": 1}}
    (folder / "system.json").write_text(json.dumps(system))
    dispatcher = EASYBackfilling(FirstFit())
    Simulator(
        trace, str(folder / "system.json"), dispatcher, RESULTS_FOLDER_PATH=str(folder)
    ).start_simulation()


if __name__ == "__main__":
    main()
