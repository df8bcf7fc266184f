"""Schedulers' own files as policies. The samples are model-written, after the vendors' manuals."""

import tomllib

from support.programs import keel, keel_json, refusal

LSF = {
    "lsb.params": "Begin Parameters\nMBD_SLEEP_TIME = 10\nHIST_HOURS = 24\nMAX_JOB_NUM = 9\nEnd Parameters\n",
    "lsb.users": """Begin UserGroup
GROUP_NAME  GROUP_MEMBER   USER_SHARES
vision      (ann bob)      ([ann, 3] [default, 1])
research    (vision cid)   ()
End UserGroup
Begin User
USER_NAME  MAX_JOBS  JL/P
vision@    64        -
End User
""",
    "lsb.queues": """Begin Queue
QUEUE_NAME = pretrain  # the big ones
PRIORITY = 50
FAIRSHARE = USER_SHARES[[research, 10] \\
    [others, 2]]
SLOT_RESERVE = MAX_RESERVE_TIME[360]
PREEMPTION = PREEMPTIVE[evaluate+1]
NICE = 10
End Queue
Begin Queue
QUEUE_NAME = evaluate
PRIORITY = 20
BACKFILL = Y
RUNLIMIT = 30 400:00
UJOB_LIMIT = 16
End Queue
""",
    "lsb.resources": """Begin Limit
NAME = cards
PER_USER = all
RESOURCE = [ngpus_physical, 32]
End Limit
Begin Limit
USERS       QUEUES      JOBS
(research)  (evaluate)  5
End Limit
Begin Limit
NAME = memory
PER_HOST = all
SLOTS = 2
End Limit
Begin GuaranteedResourcePool
NAME = pool
TYPE = hosts
DISTRIBUTION = ([big, 2] [other, 25%])
LOAN_POLICIES = QUEUES[evaluate] DURATION[10] CLOSE_ON_DEMAND
End GuaranteedResourcePool
""",
    "lsb.serviceclasses": """Begin ServiceClass
NAME = big
ACCESS_CONTROL = QUEUES[pretrain]
End ServiceClass
""",
}

SLURM = """ClusterName=x
schedulertype=sched/backfill
SchedulerParameters=bf_interval=60,bf_continue,bf_window=4320
PriorityType=priority/multifactor
PriorityDecayHalfLife=14-0
PriorityWeightFairshare=10000 PriorityWeightAge=1000
PriorityWeightTRES=CPU=1,GRES/gpu=300
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
Include /etc/slurm/partitions.conf
"""
PARTITIONS = """PartitionName=DEFAULT MaxTime=14-00:00:00
PartitionName=pretrain PriorityTier=5 PreemptMode=OFF Nodes=gpu[1-8]
PartitionName=evaluate DefaultTime=90 MaxTime=INFINITE
"""


def test_lsf(write, tmp_path):
    for name, text in LSF.items():
        write(name, text)
    result = keel("simulate", "--import", tmp_path)
    policy = tomllib.loads(result.stdout)
    assert policy["backfill"] == {"kind": "reserve", "interval": "10s"}
    assert policy["fair_share"] == {"kind": "lsf", "by": "listed-group", "others_shares": 2, "hist_hours": 24}
    high, low = policy["queue"]
    assert high == {
        "name": "pretrain",
        "priority": 50,
        "reserve": "1h",
        "backfill": False,
        "preempts": ["evaluate"],
    }
    assert [low[key] for key in ("default_limit", "max_limit", "preemptible", "fair_share")] == [
        "30m",
        "400h",
        True,
        False,
    ]
    assert policy["group"] == [
        {"name": "research", "shares": 10, "users": ["cid"]},
        {"name": "vision", "parent": "research", "users": ["ann", "bob"]},
    ]
    assert [(user["name"], user["shares"]) for user in policy["user"]] == [("ann", 3), ("bob", 1)]
    assert [{key: value for key, value in limit.items() if key != "name"} for limit in policy["limit"]] == [
        {"queues": ["evaluate"], "per": "user", "slots": 16},
        {"groups": ["vision"], "per": "user", "slots": 64},
        {"per": ["user"], "devices": 32},
        {"groups": ["research"], "queues": ["evaluate"], "jobs": 5},
    ]
    loans = {"lend_up_to": "10m", "lend_to_queues": ["evaluate"], "close_on_demand": True}
    assert policy["guarantee"][0] == {"name": "pool for big", "queues": ["pretrain"], "nodes": 2} | loans
    assert policy["guarantee"][1]["devices"] == "25%"
    for ignored in ("lsb.params:4: MAX_JOB_NUM", "lsb.queues:8: NICE", "the limit memory is left out"):
        assert ignored in result.stderr and ignored in result.stdout

    cluster = ["--generate", 500, "--devices", 64, "--devices-per-node", 8]
    direct, saved = keel_json(
        "simulate", *cluster, "--policy", tmp_path, "--policy", write("p.toml", result.stdout)
    )
    assert direct["mean_wait_seconds"] == saved["mean_wait_seconds"] > 0


def test_slurm(write):
    write("partitions.conf", PARTITIONS)
    result = keel("simulate", "--import", write("slurm.conf", SLURM))
    policy = tomllib.loads(result.stdout)
    assert policy["backfill"] == {"kind": "slurm", "interval": "1m", "depth": 500, "window": "3d"}
    assert policy["multifactor"] == {"age": 1000, "fair_share": 10000, "devices": 300}
    assert policy["fair_share"] == {"kind": "slurm", "half_life": "14d"}
    high, low = policy["queue"]
    assert (high["priority"], high["max_limit"], high["preemptible"]) == (5, "14d", False)
    assert (low["default_limit"], low["preemptible"], "max_limit" in low) == ("90m", True, False)
    for ignored in ("ClusterName", "not read: bf_continue", "partitions.conf:2: Nodes"):
        assert ignored in result.stderr


def test_broken_files_are_refused_with_their_line(write):
    for name, text, expected in [
        ("lsb.queues", "Begin Queue\nQUEUE_NAME = a\n", 'lsb.queues:1: "Begin Queue" has no End'),
        ("lsb.queues", "Begin Queue\nQUEUE_NAME = a\nPRIORITY = high\nEnd Queue", "lsb.queues:3: PRIORITY"),
        ("slurm.conf", "PartitionName=a MaxTime=soon", "slurm.conf:1: MaxTime"),
        ("slurm.conf", "Include slurm.conf", "in a circle"),
    ]:
        assert expected in refusal("simulate", "--import", write(name, text))
