"""Mixtures of experts compute, train and balance as transformers does."""

import random

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

from support.data_rules import NO_LABEL, documents
from support.programs import keel, keel_json, refusal
from support.reference import (
    assert_tensors_agree,
    changes_of,
    distance,
    greedy,
    keel_logits,
    load_model,
    step_loss,
    steps_of,
    text_parameters,
)
from support.runs import Run, edit_json
from support.small_models import MIXTURES, WRAPPED_MIXTURES, make_model

UNBALANCED = {"experts.balance": 0}
BOTH_KERNELS = [(variant, "fused") for variant in MIXTURES | WRAPPED_MIXTURES] + [
    (variant, "portable") for variant in ("gpt-oss", "qwen3.5-moe")
]
# With these, one step's change is the gradient over eps, and tells its size as well as its sign.
PLAIN_STEP = {
    "train.steps": 1,
    "optimizer.eps": 1e3,
    "optimizer.lr": 1e3,
    "optimizer.weight_decay": 0,
}


@pytest.mark.parametrize(("variant", "kernels"), BOTH_KERNELS)
def test_logits(folder_of, variant, kernels):
    ids = random.Random(0).choices(range(320), k=150)
    expected = load_model(folder_of(variant))(torch.tensor([ids])).logits[0]
    assert distance(keel_logits(folder_of(variant), ids, kernels), expected) < 1e-4


@pytest.mark.parametrize(("variant", "kernels"), BOTH_KERNELS)
def test_five_steps(folder_of, reference_of, tmp_path, variant, kernels):
    settings = {"train.kernels": kernels, "train.micro_batch": 3, "train.threads": 2}
    run = Run(tmp_path, folder_of(variant), settings | UNBALANCED)
    run.train()
    expected = reference_of(variant)
    assert run.metrics("loss") == pytest.approx(expected.losses, rel=1e-5)
    assert run.metrics("grad_norm") == pytest.approx(expected.norms, rel=1e-5)
    assert run.metrics("balance_loss") == [0] * 5
    assert_tensors_agree(changes_of(run, expected.initial), expected.changes, 3e-4)


@pytest.mark.parametrize("variant", MIXTURES)
def test_greedy_text(folder_of, variant):
    prompt = documents(1, seed=3)[0][:30]
    tokenizer = Tokenizer.from_file(str(folder_of(variant) / "tokenizer.json"))
    model = load_model(folder_of(variant))
    model.generation_config.suppress_tokens = list(range(tokenizer.get_vocab_size(), 331))
    [found] = keel_json(
        "generate", folder_of(variant), "--prompt", prompt, "--max-tokens", 40, "--temperature", 0
    )
    assert found["ids"] == greedy(model, tokenizer.encode(prompt).ids, 40)


@pytest.mark.parametrize("variant", ["gemma4-moe", "gpt-oss", "deepseek", "qwen3.5-moe"])
def test_bf16_is_near_and_routes_again_as_it_did(folder_of, reference_of, tmp_path, variant):
    runs = [
        Run(
            tmp_path / kind,
            folder_of(variant),
            {"train.precision": "bf16", "train.recompute": kind} | UNBALANCED,
        )
        for kind in ("none", "selective", "full")
    ]
    for run in runs:
        run.train()
    assert runs[0].metrics("loss") == pytest.approx(reference_of(variant).losses, rel=0.02)
    assert runs[0].final_bytes() == runs[1].final_bytes() == runs[2].final_bytes()


def routed(model, rows):
    """The step's loss, and for each sequence and each router the logits and the choices of all its tokens."""
    seen = {}
    routers = [module for module in model.modules() if "Router" in type(module).__name__]
    for router in routers:
        router.register_forward_hook(lambda router, _, output: seen.setdefault(router, []).append(output))
    total, sequences = 0, []
    for row in rows:
        total = total + step_loss(model, [row]) * labels_of(row)
        outputs = [seen.pop(router) for router in routers]
        sequences.append([[torch.cat([one[i] for one in calls]) for i in (0, 2)] for calls in outputs])
    return total / sum(map(labels_of, rows)), sequences


def labels_of(row):
    return sum(label != NO_LABEL for label in row["labels"])


def counts_of(sequences, experts):
    layers = zip(*sequences, strict=True)
    return [
        torch.cat([chosen for _, chosen in layer]).flatten().bincount(minlength=experts) for layer in layers
    ]


@pytest.mark.parametrize(
    ("variant", "balance", "strength"), [("qwen3-moe", 0.5, 0.5), ("olmoe", None, 0.01), ("gpt-oss", 2, 2)]
)
@pytest.mark.parametrize("micro_batch", [1, 4])
def test_the_balancing_loss_is_that_of_each_sequence_alone(
    folder_of, tmp_path, variant, balance, strength, micro_batch
):
    texts = [*"abcdefghijklmnopqrstuvwxyz", *documents(4, longest=60)]
    settings = PLAIN_STEP | {
        "experts.balance": balance,
        "train.micro_batch": micro_batch,
        "optimizer.clip": 0,
    }
    run = Run(tmp_path, folder_of(variant), settings, texts)
    run.train()
    model = load_model(folder_of(variant))
    [rows] = steps_of(run)
    assert len({labels_of(row) for row in rows}) > 1
    loss, sequences = routed(model, rows)
    experts, top_k = model.config.num_experts, model.config.num_experts_per_tok
    term = sum(
        labels_of(row) * load_balancing_loss_func((logits,), experts, top_k) / len(layers)
        for row, layers in zip(rows, sequences, strict=True)
        for logits, _ in layers
    ) * (strength / sum(map(labels_of, rows)))
    (loss + term).backward()
    [found] = run.metrics()
    assert (found["loss"], found["balance_loss"]) == pytest.approx((loss.item(), term.item()), rel=1e-5)
    loads = [counts.max() / counts.double().mean() for counts in counts_of(sequences, experts)]
    assert found["expert_load"] == pytest.approx(max(loads).item())
    tensors = text_parameters(model)
    expected = {name: -one.grad / (1 + one.grad.abs() / 1e3) for name, one in tensors.items()}
    assert_tensors_agree(changes_of(run, tensors), expected, 1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_deepseek_moves_each_bias_towards_an_even_load(tmp_path, precision):
    source = make_model(tmp_path / "source", "deepseek")
    tensors = load_file(source / "model.safetensors")
    names = sorted(name for name in tensors if name.endswith("correction_bias"))
    # As large as the published ones, where bf16 cannot hold a step of a thousandth.
    save_file(
        tensors | {name: tensors[name] + 5 for name in names}, source / "model.safetensors", {"format": "pt"}
    )
    run = Run(tmp_path, source, {"train.steps": 1, "train.precision": precision, "export.dtype": "bfloat16"})
    run.train()
    after = load_file(run.out / "final" / "model.safetensors")
    for name, counts in zip(
        names, counts_of(routed(load_model(source), steps_of(run)[0])[1], 12), strict=True
    ):
        steps = ((after[name] - tensors[name] - 5) / 1e-3).round()
        distances = counts.double().mean() - counts
        # In bf16 a few tokens choose otherwise.
        clear = distances.abs() >= (0 if precision == "fp32" else 5)
        assert clear.sum() > 6
        assert steps[clear].tolist() == distances.sign()[clear].tolist()
    assert run.metrics("balance_loss") == [0]


@pytest.mark.parametrize(("variant", "balance"), [("qwen3-moe", 0.1), ("deepseek", 0.01)])
def test_balancing_evens_the_load(folder_of, tmp_path, variant, balance):
    loads = []
    for strength in (0, balance):
        run = Run(
            tmp_path / str(strength),
            folder_of(variant),
            {"train.steps": 100, "optimizer.lr": 1e-3, "experts.balance": strength},
        )
        run.train()
        loads.append(sum(run.metrics("expert_load")[-20:]) / 20)
    assert loads[1] - 1 < (loads[0] - 1) / 2
    keel("report", run.out, "--out", tmp_path / "page.html")
    assert "Load of the experts" in (tmp_path / "page.html").read_text()


def test_a_run_keeps_its_balance_and_a_dense_model_has_none(folder_of, model, tmp_path):
    run = Run(tmp_path / "a", folder_of("mixtral"))
    run.train("--stop-after", 1)
    assert (
        "experts.balance: was 0.001, is now 0.5"
        in run.train(changes={"experts.balance": 0.5}, status=2).stderr
    )
    dense = Run(tmp_path / "b", model)
    assert "has no experts" in dense.train(changes={"experts.balance": 0.5}, status=2).stderr
    assert (
        "has no experts" in dense.train(changes={"parallel.data": 2, "parallel.expert": 2}, status=2).stderr
    )
    assert "use 1 or 3" in run.train(changes={"parallel.data": 3, "parallel.expert": 2}, status=2).stderr


@pytest.mark.parametrize(
    ("variant", "keys"),
    [
        ("mixtral", {"num_experts_per_tok": 5}),
        ("mixtral", {"router_jitter_noise": 0.1}),
        ("olmoe", {"clip_qkv": 8}),
        ("deepseek", {"n_group": 5}),
        ("deepseek", {"topk_group": 5}),
        ("deepseek", {"scoring_func": "softmax"}),
        ("gemma4-moe", {"top_k_experts": None}),
    ],
)
def test_what_cannot_work_is_refused_by_its_key(folder_of, tmp_path, variant, keys):
    (tmp_path / "config.json").write_text((folder_of(variant) / "config.json").read_text())
    edit_json(tmp_path / "config.json", **keys)
    job = ("--cluster", "h100", "--devices", 1, "--seq-len", 64, "--global-batch", 1)
    assert next(iter(keys)) in refusal("plan", tmp_path, *job)


@pytest.mark.parametrize("variant", ["mixtral", "gemma4-moe"])
def test_gguf_is_refused(folder_of, tmp_path, variant):
    assert "no GGUF form" in refusal("export", folder_of(variant), "--out", tmp_path / "model.gguf")
