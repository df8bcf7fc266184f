"""A layout changes nothing in the result. tests/long has the full matrix."""

import pytest

from support.data_rules import documents
from support.layouts import SETTINGS, STRICT, OneProcess, layout
from support.runs import Run


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return OneProcess(tmp_path_factory)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("llama", "t4"),
        ("qwen3", "t3 sequence selective"),
        ("gpt2", "t3 m2 portable"),
        ("llama", "d3 z0 m2"),
        ("gpt2", "d2 z1 m1"),
        ("qwen3", "d3 z3 m2 full"),
        ("gpt2", "p3 m4"),
        ("llama", "p2 c3 interleaved m3"),
        ("granite", "p3 zero-bubble m1"),
        ("gpt2", "t2 p2 d2 z2 sequence zero-bubble m1"),
        ("qwen3", "t2 p2 d2 z3 c2 interleaved m2"),
        ("olmo2", "t4 sequence selective"),
        ("olmo2", "t2 p2 zero-bubble m2 full"),
        ("neox", "t3 d2 z3 sequence m2 full"),
        ("apertus", "t2 d3 z2 m2"),
        ("gemma4", "t2 p3 sequence zero-bubble m2 full"),
        ("gemma4", "p2 c3 interleaved d2 z3 m1 selective"),
        ("qwen3.5", "t2 p2 d2 z3 sequence zero-bubble m2 selective"),
        ("llama", "x2 m7"),
        ("gpt2", "x4 z3 m1 portable"),
        ("phi3", "x3 z0 m3 full"),
        ("gemma4", "t2 x2 p2 z2 sequence zero-bubble m4 gloo"),
        ("qwen3.5", "t4 x2 m7 selective"),
        ("qwen3.5", "x5 z3 m2"),
        ("llama", "d4 s2 z1 m1 gloo"),
        ("gpt2", "d6 s3 z2 m1"),
        ("qwen3", "x2 d4 s2 z3 m1"),
        ("gpt2", "p2 d4 s2 z3 c2 zero-bubble m1"),
    ],
)
def test_a_layout_matches_one_process(one, tmp_path, model, text):
    one.assert_matches(one.train(tmp_path, model, layout(text)), model)


def test_one_run_through_three_layouts(one, tmp_path):
    run = Run(tmp_path, one.model("gpt2"), SETTINGS)
    run.train("--stop-after", 2, changes=layout("t2 d2 z3 sequence"), env=STRICT)
    run.train("--stop-after", 4, changes=layout("p3 m2"), env=STRICT)
    run.train(changes=layout("d3 z1"), env=STRICT)
    assert len({event["layout"] for event in run.events("start")}) == 3
    one.assert_matches(run, "gpt2")


def test_more_data_ranks_than_sequences_or_validation_samples(one, tmp_path):
    texts = documents(6, longest=8)
    settings = {"train.global_batch": 2, "train.steps": None, "train.epochs": 2, "data.validation": None}
    runs = [Run(tmp_path / name, one.model("gpt2"), settings, texts) for name in ("one", "many")]
    for run, text in zip(runs, ("", "d3 p2 z3"), strict=True):
        run.train(changes=layout(text) | {"data.source.text.validation_documents": 1}, env=STRICT)
    assert runs[1].metrics("loss") == pytest.approx(runs[0].metrics("loss"), rel=1e-5)
    assert runs[1].events("eval")[-1]["loss"] == pytest.approx(runs[0].events("eval")[-1]["loss"], rel=1e-5)


def test_random_weights_are_the_same_bits_in_every_layout(one, tmp_path):
    # The only step's rate is min_lr, which is 0.
    settings = {"model.init": "random", "train.steps": 1, "optimizer.schedule": "linear"}
    alone, spread = (
        one.train(tmp_path / text, "llama", settings | layout(text)) for text in ("d1", "t2 p2 d2 z3")
    )
    assert alone.metrics("lr") == [0]
    assert alone.final_bytes() == spread.final_bytes()


def test_zero_stages_and_the_strict_mode_change_no_bit(one, tmp_path):
    first = one.train(tmp_path / "strict", "llama", layout("d3 z0"))
    for text in ("d3 z1", "d3 z3"):
        run = Run(tmp_path / text, one.model("llama"), SETTINGS | layout(text))
        run.train()
        assert run.final_bytes() == first.final_bytes()


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("llama", "t2 p2 d2 z3 sequence m1"),
        ("gpt2", "t2 p2 d2 z2 m2 portable staged"),
        ("llama", "t2 p2 d2 z1 sequence m1 gloo"),
        ("mixtral", "x2 d4 s2 e2 z3 m1 gloo"),
    ],
)
def test_without_the_strict_mode_where_communication_overlaps(one, tmp_path, model, text):
    """Gloo takes the path of NCCL, RCCL and XCCL."""
    run = Run(tmp_path, one.model(model), SETTINGS | layout(text))
    said = run.train().stderr
    assert ("staged through the host" in said, "Gloo" in said) == ("staged" in text, "gloo" in text)
    one.assert_matches(run, model)


@pytest.mark.parametrize("text", ["t3 d2 z0 sequence", "t3 d2 s1 z3 sequence gloo"])
def test_replicas_stay_alike_when_tensor_groups_add_in_different_orders(one, tmp_path, text):
    """In the strict mode the second group adds backwards. Replicas are compared before each checkpoint."""
    run = one.train(tmp_path, "gpt2", layout(text) | {"checkpoint.every": 1})
    assert run.events("failure") == []
    one.assert_matches(run, "gpt2")


def test_long_documents_over_context_ranks_with_tensor_collectives_in_pieces(one, tmp_path):
    """One document fills a sequence that is long enough for pieces outside the strict mode."""
    settings = {"data.seq_len": 4201, "train.global_batch": 1, "train.steps": 2, "data.validation": None}
    texts = [" ".join(documents(400)), *documents(9)]
    runs = [Run(tmp_path / name, one.model("gemma4"), SETTINGS | settings, texts) for name in ("one", "many")]
    for run, text in zip(runs, ("", "t2 x2 sequence gloo"), strict=True):
        run.train(changes=layout(text))
    for key in ("loss", "grad_norm"):
        assert runs[1].metrics(key) == pytest.approx(runs[0].metrics(key), rel=1e-5)
