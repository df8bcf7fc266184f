"""Every combination of the axes up to eight ranks, with each ZeRO stage and schedule in turn."""

import itertools

import pytest

from support.layouts import MODELS, OneProcess, assert_lora_matches, layout, train_lora
from support.small_models import MIXTURES

DEGREES = [
    (t, p, d)
    for t, p, d in itertools.product([1, 2, 3, 4, 6], range(1, 8), range(1, 9))
    if 1 < t * p * d <= 8
]


def matrix():
    schedules = itertools.cycle(["", "zero-bubble", "c2 interleaved", "", "c2 zero-bubble"])
    extras = itertools.cycle(["m1", "m2 selective", "m3", "m1 full", "m2 portable staged", "m7", "m2"])
    sequence = itertools.cycle(["", "sequence", "sequence"])
    for number, (t, p, d) in enumerate(DEGREES):
        # Each ZeRO stage meets each mix of the other axes at two data ranks; larger degrees take one each.
        for zero in range(4) if d == 2 and max(t, p) <= 2 else [number % 4]:
            for model in ("llama" if t != 3 else "granite", "gpt2"):
                schedule = next(schedules)
                schedule = schedule.replace("c2", "") if p > 3 else schedule
                yield model, f"t{t} p{p} d{d} z{zero} {schedule} {next(sequence)} {next(extras)}"


def other_families():
    """Other kinds of block each take a share of the layouts that their heads allow."""
    texts = [text for model, text in matrix() if model == "gpt2"]
    yield from (("olmo2", text) for text in texts[::5] if "t3" not in text)
    yield from (("neox", text) for text in texts[2::5] if "t4" not in text)
    yield from (("apertus", text) for text in texts[3::5] if "t3" not in text)
    yield from (("phi3", text) for text in texts[4::5] if "t4" not in text)
    yield from (("gemma4", text) for text in texts[1::2])
    yield from (("qwen3.5", text) for text in texts[::2])


def mixtures():
    """Each layout with two or more data ranks under each of its expert degrees, and a third of the others."""
    models = itertools.cycle(MIXTURES)
    for number, text in enumerate(text for model, text in matrix() if model == "gpt2"):
        settings = layout(text)
        data = settings["parallel.data"]
        for expert in range(1, data + 1):
            if data % expert == 0 and (expert > 1 or number % 3 == 0):
                model = next(models)
                # Only these have heads that three ranks can share, and eight experts.
                model = "deepseek" if settings["parallel.tensor"] == 3 or expert > 4 else model
                if settings["parallel.pipeline"] * settings.get("parallel.chunks", 1) <= 6:
                    yield model, f"{text} e{expert}"


def contexts_and_shards():
    """Each mix with a context degree or with ZeRO on some data ranks only, and the models in turn."""
    models = itertools.cycle(name for name in MODELS if name != "llama-16")
    schedules = itertools.cycle(["", "zero-bubble", "c2 interleaved"])
    extras = itertools.cycle(["m7", "m2 selective sequence", "m1 full", "m3 portable sequence", "m4"])
    zeros = itertools.cycle([3, 1, 2, 0, 3, 2, 1])
    for t, x, p, d in itertools.product([1, 2], range(1, 9), range(1, 4), range(1, 9)):
        for shard in (
            s for s in range(1, d + 1) if d % s == 0 and (x > 1 or 1 < s < d) and t * x * p * d <= 8
        ):
            for model in itertools.islice(models, 3):
                expert = 2 if model in MIXTURES and d % 2 == 0 else 1
                schedule = next(schedules) if p == 2 else ""
                yield (
                    model,
                    f"t{t} x{x} p{p} d{d} s{shard} e{expert} z{next(zeros)} {schedule} {next(extras)}",
                )


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return OneProcess(tmp_path_factory)


@pytest.mark.parametrize("library", ["", "gloo"])
@pytest.mark.parametrize(
    ("model", "text"),
    [*matrix(), *other_families(), *mixtures(), *contexts_and_shards(), ("llama-16", "t8 sequence")],
)
def test_a_layout_matches_one_process(one, tmp_path, model, text, library):
    one.assert_matches(one.train(tmp_path, model, layout(f"{text} {library}")), model)


@pytest.mark.parametrize(
    ("model", "text"),
    [("llama", "t2 d2 z3 sequence"), ("gpt2", "p2 d2 z1 zero-bubble m2"), ("llama", "t2 x2 d2 s1 z2 gloo")],
)
def test_bf16_tracks_one_process_for_200_steps(one, tmp_path, model, text):
    settings = {"train.steps": 200, "optimizer.lr": 1e-3}
    exact = one.train(tmp_path / "exact", model, settings).metrics("loss")
    assert exact[-1] < exact[0] - 2
    mixed = one.train(tmp_path / "mixed", model, settings | layout(text + " bf16")).metrics("loss")
    assert mixed == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        *list(matrix())[::3],
        *list(other_families())[1::4],
        *list(mixtures())[::4],
        *list(contexts_and_shards())[::5],
    ],
)
def test_lora_under_a_layout_matches_one_process(tmp_path, model, text):
    assert_lora_matches(train_lora(tmp_path, model, text), train_lora(tmp_path, model, ""))
