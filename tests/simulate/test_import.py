"""Schedulers' own files as policies. The samples are model-written, after the vendors' manuals."""

import tomllib

import pytest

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
        {"name": "vision", "parent": "research", "shares": 1, "users": ["ann", "bob"]},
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


def section(kind, *lines):
    return "\n".join([f"Begin {kind}", *lines, f"End {kind}\n"])


@pytest.fixture
def first_served(replay, write):
    """How many devices each user gets at once, of 60, when each of them asks for all."""

    def first_served(text, **columns):
        policy = keel("simulate", "--import", write("lsb.all", text)).stdout
        jobs = [{"gpus": 1, "run": 600, "user": user} | columns for user in "abcd" for _ in range(60)]
        first = [row["user"] for row in replay(jobs, policy, "--devices", 60)["rows"] if row["start"] == "0"]
        return [first.count(user) for user in "abcd"]

    return first_served


@pytest.mark.parametrize(
    ("groups", "shares", "expected"),
    [
        # A group that no queue gives shares to has no part in fair share.
        (["admins (a b c) ([a, 9])"], "[default, 1]", [15, 15, 15, 15]),
        (["admins (a b c) ()", "lab (a) ()"], "[lab, 1] [others, 1]", [30, 10, 10, 10]),
        (["lab (a b c) ()"], "[lab@, 1] [d, 1]", [15, 15, 15, 15]),
        # Members without shares of their own come first, first served.
        (["lab (a b c) ()"], "[lab, 1] [d, 1]", [30, 0, 0, 30]),
        # Within a group, the default is for its subgroups too.
        (["lab (a) ()", "top (lab b c) ([default, 4])"], "[top, 1] [d, 1]", [10, 10, 10, 30]),
        (["x (a) ()", "y (b) ()", "top (x y c d) ()"], "[x, 1] [y, 1] [default, 1]", [15, 15, 15, 15]),
    ],
)
def test_lsf_gives_shares_to_those_whom_its_manual_names(first_served, groups, shares, expected):
    text = section("UserGroup", "GROUP_NAME GROUP_MEMBER USER_SHARES", *groups)
    text += section("Queue", "QUEUE_NAME = q", f"FAIRSHARE = USER_SHARES[{shares}]")
    assert first_served(text, queue="q") == expected


@pytest.mark.parametrize(
    ("joined", "expected"), [("", [0, 100, 200]), ("FAIRSHARE_QUEUES = y", [0, 200, 100])]
)
def test_lsf_counts_use_in_each_queue_apart_unless_they_are_joined(replay, write, joined, expected):
    shares = "FAIRSHARE = USER_SHARES[[default, 1]]"
    text = section("Queue", "QUEUE_NAME = x", shares, joined) + section("Queue", "QUEUE_NAME = y", shares)
    policy = keel("simulate", "--import", write("lsb.queues", text)).stdout
    jobs = [{"gpus": 1, "run": 100, "user": user, "queue": queue} for user, queue in ("ax", "ay", "by")]
    assert replay(jobs, policy, "--devices", 1)["starts"] == expected


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (section("Limit", "PER_USER = all ~d", "SLOTS = 5"), [5, 5, 5, 45]),
        (section("Limit", "USERS = all ~lab", "QUEUES = all ~other", "JOBS = 1"), [60, 0, 0, 0]),
        (section("Limit", "USERS = lab c", "SLOTS = 7"), [7, 0, 0, 53]),
        (section("Limit", "PER_USER = lab ~b", "QUEUES = ()", "SLOTS = 7"), [7, 53, 0, 0]),
        (section("Limit", "NAME PER_USER SLOTS", "n - 3", "n - 2147483647"), [3, 3, 3, 3]),
        (section("User", "USER_NAME MAX_JOBS", "lab@ 9", "c -", "default 2"), [9, 9, 42, 0]),
        (section("User", "USER_NAME MAX_JOBS", "c 20", "default 2"), [2, 0, 20, 2]),
    ],
)
def test_lsf_limits_bind_those_whom_its_manual_names(first_served, limit, expected):
    assert first_served(section("UserGroup", "GROUP_NAME GROUP_MEMBER", "lab (a b)") + limit) == expected


def test_slurm_settings_over_several_lines_and_with_spaces(write):
    text = """SchedulerParameters=bf_continue,\\
        bf_window=4320
PartitionName = a PriorityTier = 3 Nodes= Default=NO
PartitionName=b
   AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL
   MaxNodes=UNLIMITED MaxTime=2-00:00:00 MinNodes=0
   PriorityJobFactor=1 PriorityTier=7 RootOnly=NO

PriorityWeightAge       = 5
"""
    policy = tomllib.loads(keel("simulate", "--import", write("slurm.conf", text)).stdout)
    assert (policy["backfill"]["window"], policy["multifactor"]) == ("3d", {"age": 5})
    queues = [(queue["name"], queue["priority"], queue.get("max_limit")) for queue in policy["queue"]]
    assert queues == [("a", 3, None), ("b", 7, "2d")]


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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(write, encoding):
    text = "# für alle\r\nBegin\xa0Queue\r\nQUEUE_NAME\xa0=\xa0a\r\nPRIORITY = 7\r\nEnd Queue\r\n"
    [queue] = tomllib.loads(keel("simulate", "--import", write("lsb.queues", text.encode(encoding))).stdout)[
        "queue"
    ]
    assert (queue["name"], queue["priority"]) == ("a", 7)


def test_a_comment_may_have_any_bytes(write):
    file = write("lsb.queues", b"# f\xfcr alle\nBegin Queue\nQUEUE_NAME = a  # f\xfcr\nEnd Queue\n")
    assert tomllib.loads(keel("simulate", "--import", file).stdout)["queue"][0]["name"] == "a"


def test_broken_files_are_refused_with_their_line(write):
    for name, text, expected in [
        ("lsb.queues", b"Begin Queue\nQUEUE_NAME = f\xfcr\nEnd Queue", "lsb.queues:2: is not UTF-8"),
        ("lsb.queues", "Begin Queue\nQUEUE_NAME = a\n", 'lsb.queues:1: "Begin Queue" has no End'),
        ("lsb.queues", "Begin Queue\nQUEUE_NAME = a\nPRIORITY = high\nEnd Queue", "lsb.queues:3: PRIORITY"),
        ("slurm.conf", "PartitionName=a MaxTime=soon", "slurm.conf:1: MaxTime"),
        ("slurm.conf", "# nothing\n", "holds no setting"),
        ("slurm.conf", "Include slurm.conf", "in a circle"),
    ]:
        assert expected in refusal("simulate", "--import", write(name, text))
