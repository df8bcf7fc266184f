"""Each source goes on where an earlier run left it, or starts at its beginning."""

import collections
import shutil

import pytest

from support.data_rules import batches, documents, write_corpus
from support.programs import ROOT, keel, refusal
from support.runs import Run, flatten

MODEL = ROOT / "tests" / "fixtures" / "tiny-llama"
SETTINGS = {"train.steps": None, "train.epochs": 1, "checkpoint.every": 3, "checkpoint.keep": 9}
STEP = 6


def source(number, name, **keys):
    keys = {"name": name, "files": f"../{name}.jsonl"} | keys
    return {f"data.source.{number}.{key}": value for key, value in keys.items()}


TWO = source(1, "de")


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """Within the first epoch of its sources "text" and "de"."""
    folder = tmp_path_factory.mktemp("family")
    for seed, name in enumerate(["de", "rm"], 1):
        write_corpus(folder / f"{name}.jsonl", documents(60, seed))
    run = Run(folder / "parent", MODEL, SETTINGS)
    run.train("--stop-after", STEP, changes=TWO)
    return run


@pytest.fixture
def child(parent, request):
    def make(model=f"../parent/run@{STEP}", settings=None, name=""):
        folder = parent.folder.with_name(request.node.name + name)
        return Run(folder, model, SETTINGS | (settings or {}))

    return make


def fed(run, changes, *arguments):
    """Each source's sequences, in their order."""
    found = collections.defaultdict(list)
    for row in batches(run.recipe, *flatten(changes), *arguments):
        if row["tokens"]:
            found[row["source"]].append(tuple(row["input_ids"]))
    return found


@pytest.fixture(scope="module")
def epoch(parent):
    return fed(parent, TWO)


@pytest.fixture(scope="module")
def read(parent):
    return fed(parent, TWO, "--steps", STEP)


def test_a_new_source_gets_its_whole_epoch_and_the_others_the_rest_of_theirs(child, epoch, read):
    three = TWO | source(2, "rm")
    branch = child()
    found = fed(branch, three)
    assert {name: read[name] + found[name] for name in epoch} == epoch
    assert sorted(found["rm"]) == sorted(fed(child(MODEL, name="-alone"), three)["rm"])
    table = branch.train(changes=three).stderr
    assert [line.split()[-2:] for line in table.splitlines() if line.startswith("rm ")] == [["1.00", "0"]]
    rows = batches(branch.recipe, *flatten(three))
    assert branch.metrics("tokens")[-1] == STEP * 4 * 48 + sum(row["tokens"] for row in rows)


@pytest.mark.parametrize(
    "mixture", [{"data.temperature": 2}, {f"data.source.{name}.weight": 1 for name in ("text", "de", "rm")}]
)
def test_under_any_mixture_a_new_source_gets_what_it_would_in_a_new_run(child, read, mixture):
    changes = TWO | source(2, "rm") | mixture
    branch = child()
    found, alone = fed(branch, changes), fed(child(MODEL, name="-alone"), changes)
    for name in alone:
        assert len(read[name] + found[name]) == pytest.approx(len(alone[name]), abs=1)
    branch.train("--stop-after", STEP + 1, changes=changes)
    assert fed(branch, changes) == found


def test_new_weights_repeat_nothing_and_pass_over_nothing(child, epoch, read):
    weights = source(1, "de", weight=9) | {"data.source.text.weight": 1, "train.steps": STEP + 8}
    found = fed(child(), weights | {"train.global_batch": 3})
    assert len(found["de"]) == 22
    for name in epoch:
        assert read[name] + found[name] == epoch[name][: len(read[name] + found[name])]


@pytest.mark.parametrize("changes", [TWO | {"seed": 9}, source(1, "de") | {"data.source.1.name": "german"}])
def test_another_seed_or_name_shuffles_only_what_is_unread(child, epoch, read, changes):
    found = fed(child(), changes)
    rest = found["de"] + found["german"]
    assert sorted(read["de"] + rest) == sorted(epoch["de"])
    assert read["de"] + rest != epoch["de"]


def test_a_source_that_a_branch_left_out_goes_on_in_the_next(child, epoch, read):
    child(name="-first").train("--stop-after", STEP + 3)
    first = child(name="-first")
    found = fed(child(f"../{first.folder.name}/run@{STEP + 3}"), TWO)
    assert read["de"] + found["de"] == epoch["de"]
    assert read["text"] + fed(first, {}, "--steps", 3)["text"] + found["text"] == epoch["text"]


def test_a_branch_of_a_branch_with_its_recipe_is_the_same_run(child):
    changes = TWO | source(2, "rm", repeat=0.5) | {"seed": 4}
    first = child(name="-first")
    first.train("--stop-after", STEP + 3, changes=changes)
    second = child(f"../{first.folder.name}/run@{STEP + 3}")
    assert batches(second.recipe, *flatten(changes)) == batches(first.recipe, *flatten(changes))[12:]


def test_other_sequences_start_at_their_beginning(child):
    changes = TWO | {"data.seq_len": 64}
    assert fed(child(), changes) == fed(child(MODEL, name="-alone"), changes)
    assert "de: starts at its beginning" in keel("batches", child().recipe, *flatten(changes)).stderr


def test_a_branch_whose_epochs_are_over_is_refused(child):
    assert "include its parent's" in refusal("train", child(settings={"train.epochs": 0.01}).recipe)


def test_a_run_that_starts_from_a_run_reads_on(child, epoch, read):
    later = child("../parent/run", {"train.epochs": None, "train.steps": 5})
    found = fed(later, TWO)
    assert sum(map(len, found.values())) == 20
    for name in epoch:
        assert found[name] == epoch[name][len(read[name]) :][: len(found[name])]
    expected = batches(later.recipe, *flatten(TWO))
    later.train("--stop-after", 2, changes=TWO)
    assert batches(later.recipe, *flatten(TWO)) == expected


def test_its_epoch_is_a_whole_pass_that_begins_with_what_is_unread(child, epoch, read):
    found = fed(child("../parent/run"), TWO)
    assert found == {name: epoch[name][len(read[name]) :] + read[name] for name in epoch}


def test_a_run_that_has_only_its_export_left_is_read_on_from_its_end(child, epoch):
    first = child(MODEL, {"train.epochs": None, "train.steps": 2}, "-first")
    first.train()
    shutil.rmtree(first.out / "checkpoints")
    later = child(f"../{first.folder.name}/run", {"train.epochs": None, "train.steps": 2})
    assert fed(later, {})["text"] == epoch["text"][8:16]


def test_taking_only_the_weights_starts_at_the_beginning(child, epoch):
    assert fed(child(settings={"model.init": "weights"}), TWO) == epoch
