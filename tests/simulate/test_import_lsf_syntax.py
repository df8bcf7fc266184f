"""Directives and keywords of LSF's files. The samples are model-written, after IBM's manual."""

import tomllib

import pytest

from support.programs import keel, refusal


def section(kind, *lines):
    return "\n".join([f"Begin {kind}", *lines, f"End {kind}\n"])


def queue(name, priority, *lines):
    return section("Queue", f"QUEUE_NAME = {name}", f"PRIORITY = {priority}", *lines)


@pytest.fixture
def imported(write):
    return lambda text: keel("simulate", "--import", write("lsb.queues", text))


def test_included_files_are_read_where_they_stand(imported, write):
    write("Shared.queues", queue("a", 1, '#include "limits"'))
    write("limits", "RUNLIMIT = 60\n")
    result = imported('#include the others\n#INCLUDE "/no/such/Shared.queues"\n#INCLUDE "gone"\n')
    assert [(one["name"], one["max_limit"]) for one in tomllib.loads(result.stdout)["queue"]] == [("a", "1h")]
    assert "lsb.queues:3" in result.stderr and "no such file" in result.stderr
    assert "in a circle" in refusal("simulate", "--import", write("lsb.users", '#INCLUDE "lsb.users"\n'))


def test_only_what_holds_outside_time_windows_counts(imported, write):
    def limit(jobs):
        return section("Limit", "NAME = n", f"JOBS = {jobs}")

    text = "#if you change this, reconfigure\n" + queue("a", 1, "#if time (8-18)", "PRIORITY = 9", "#endif")
    text += f"#if time(1-2)\n{limit(1)}#if time(5:1:0-6:1:0)\n#else\n{limit(2)}#endif\n"
    text += f"#elif time(3-4)\n{limit(3)}#else\n{limit(4)}#endif\n"
    result = imported(text)
    policy = tomllib.loads(result.stdout)
    assert (policy["queue"][0]["priority"], policy["limit"]) == (1, [{"name": "n", "jobs": 4}])
    assert "lsb.queues:5: directive = #if time (8-18)" in result.stderr
    unclosed = write("lsb.queues", "#if time(1-2)\n" + queue("a", 1))
    assert "lsb.queues:1: #if has no #endif" in refusal("simulate", "--import", unclosed)


def test_a_name_is_never_taken_for_a_keyword(imported):
    text = queue("top", 9, "CHKPNT = /saves/2024") + queue("preemptable", 1)
    text += queue("middle", 5, "PREEMPTION = PREEMPTIVE[preemptable]")
    control = "ACCESS_CONTROL = QUEUES[gpu_users] USERS[ann] LIC_PROJECTS[cad]"
    text += section("ServiceClass", "NAME = s", control)
    text += section("GuaranteedResourcePool", "DISTRIBUTION = [s, 2]", "LOAN_POLICIES = DURATION[ 10 ]")
    policy = tomllib.loads(imported(text).stdout)
    top, low, middle = policy["queue"]
    assert top == {"name": "top", "priority": 9, "backfill": False}
    assert (middle["preempts"], "preemptible" in middle, low["preemptible"]) == (["preemptable"], False, True)
    [pool] = policy["guarantee"]
    assert [pool.get(key) for key in ("users", "queues", "groups")] == [["ann"], ["gpu_users"], None]
    assert pool["lend_up_to"] == "10m"


@pytest.mark.parametrize(
    ("order", "expected"), [("", [0, 300, 200, 100]), ("DISPATCH_ORDER = QUEUE", [0, 300, 100, 200])]
)
def test_joined_queues_go_by_the_user_first_unless_they_are_ordered(imported, replay, order, expected):
    shares = ["FAIRSHARE = USER_SHARES[[default, 1]]", "FAIRSHARE_QUEUES = low", order]
    policy = imported(queue("high", 50, *shares) + queue("low", 30)).stdout
    owners = [("a", "high"), ("a", "low"), ("a", "high"), ("b", "low")]
    jobs = [{"gpus": 1, "run": 100, "user": user, "queue": name} for user, name in owners]
    assert replay(jobs, policy, "--devices", 1)["starts"] == expected


def test_what_is_imported_only_in_part_is_listed(imported):
    shares = "FAIRSHARE = USER_SHARES[[default, 1]]"
    text = queue("a", 5, shares) + queue("b", 5, shares)
    text += section("ReservationUsage", "RESOURCE METHOD", "ngpus_physical PER_TASK")
    text += section("GuaranteedResourcePool", "HOSTS = rack1", "DISTRIBUTION = [s, 50%]")
    listed = imported(text).stderr
    for remark in ("which LSF serves first", "--lsf-gpus-per task", "the pool is the whole cluster"):
        assert remark in listed
