"""LoRA against PEFT, in both directions."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.adapters import as_peft_names, load_adapter, logits, make_adapter, trained_tensors
from support.layouts import assert_lora_matches, layout, train_lora
from support.programs import ROOT, keel, keel_json, refusal
from support.reference import (
    assert_tensors_agree,
    checkpoint_state,
    distance,
    first_gradients,
    greedy,
    keel_logits,
    load_model,
    step_loss,
    steps_of,
)
from support.runs import Run, edit_json
from support.small_models import make_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = [7, 330, 40, 222, 5, 310, 41, 9, 100, 3]
LORA = {"lora.rank": 4, "lora.alpha": 6}
ADAPTERS = {
    "every layer": ("llama-biases", {"target_modules": r".*(_proj|lm_head)"}),
    "one tensor for three": ("gpt2", {"target_modules": "all-linear", "modules_to_save": ["ln_f"]}),
    "one tensor by head": ("neox", {"target_modules": ["query_key_value", "dense_4h_to_h", "lm_head"]}),
    "fused": ("phi3", {"target_modules": "all-linear"}),
    "per-layer embeddings": (
        "gemma4-small",
        {"target_modules": "all-linear", "trainable_token_indices": [1, 65]},
    ),
    "keys as values": ("gemma4", {"target_modules": "all-linear"}),
    "delta nets": ("qwen3.5", {"target_modules": "all-linear"}),
    "around a tower": ("gemma3-vision", {"target_modules": r".*language_model.*_proj"}),
    "norms after": (
        "olmo2",
        {"target_modules": ["k_proj"], "modules_to_save": ["q_norm", "post_feedforward_layernorm"]},
    ),
    "patterns": (
        "qwen3",
        {
            "target_modules": ["q_proj", "v_proj", "up_proj"],
            "rank_pattern": {"layers.1.self_attn.v_proj": 5},
            "alpha_pattern": {r"^model.layers.\d.mlp.up_proj": 2},
            "use_rslora": True,
        },
    ),
    "tied tokens": ("granite", {"target_modules": ["k_proj"], "trainable_token_indices": [1, 65, 222, 300]}),
    "new tied tokens": (
        "llama3",
        {"target_modules": ["q_proj"], "trainable_token_indices": [333, 1, 65], "rows": 334},
    ),
    "tied head": ("llama3", {"target_modules": ["o_proj", "lm_head"]}),
    "whole and tied": (
        "llama3",
        {"target_modules": ["up_proj"], "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "whole tables": (
        "llama3",
        {"target_modules": ["down_proj"], "modules_to_save": ["embed_tokens", "lm_head"], "rows": 340},
    ),
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("llama"), "llama2")


def adapter_tensors(run):
    return load_file(run.out / "adapter" / "adapter_model.safetensors")


@pytest.mark.parametrize("case", ADAPTERS)
def test_an_adapter_of_peft_computes_trains_and_goes_back(tmp_path, case):
    variant, keys = ADAPTERS[case]
    base = make_model(tmp_path / "base", variant)
    model = make_adapter(tmp_path / "adapter", base, **keys)
    assert distance(logits(load_model(base), IDS), logits(model, IDS)[:, :331]) > 0.01

    keel("export", tmp_path / "adapter", "--out", tmp_path / "merged")
    assert distance(logits(load_model(tmp_path / "merged"), IDS), logits(model, IDS)) < 1e-4

    run = Run(tmp_path / "run", tmp_path / "adapter", {"lora.dropout": 0, "train.steps": 1})
    tensors = trained_tensors(model)
    found = first_gradients(run)
    loss = step_loss(model, steps_of(run)[0])
    loss.backward()
    assert run.metrics("loss") == pytest.approx([loss.item()], rel=1e-5)
    assert sum(part.numel() for part in found.values()) == sum(one.numel() for one in tensors.values())
    # A checkpoint has the tokens' rows in the order of their ids.
    order = torch.tensor(keys.get("trainable_token_indices", [])).argsort()
    expected = {
        name: one.grad[order] if "tokens_delta" in name else one.grad for name, one in tensors.items()
    }
    assert_tensors_agree(as_peft_names(found, tensors), expected, 1e-4)

    # PEFT sizes a base by the tokenizer, which these adapters' rows outnumber.
    resized = load_model(base) if "rows" in keys else None
    if resized:
        resized.resize_token_embeddings(keys["rows"])
    trained = logits(load_adapter(run.out / "adapter", resized), IDS)
    assert distance(trained, logits(model, IDS)) > 0.01
    assert distance(keel_logits(run.out / "final", IDS), trained) < 1e-4


@pytest.mark.parametrize(
    "keys",
    [
        {"target_modules": ["dense", "lm_head"], "alpha_pattern": {"lm_head": 20}},
        {"target_modules": ["dense"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["dense"], "trainable_token_indices": {"lm_head": [5, 40]}},
    ],
)
def test_an_adapter_with_the_name_that_transformers_4_has_for_gpt_neox_s_head(tmp_path, keys):
    folder = tmp_path / "adapter"
    model = make_adapter(folder, make_model(tmp_path / "base", "neox"), **keys)
    config, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
    config.write_text(config.read_text().replace("lm_head", "embed_out"))
    save_file(
        {name.replace("lm_head", "embed_out"): one for name, one in load_file(weights).items()}, weights
    )
    keel("export", folder, "--out", tmp_path / "merged")
    assert distance(logits(load_model(tmp_path / "merged"), IDS), logits(model, IDS)) < 1e-4
    assert "embed_out.weight" in load_file(tmp_path / "merged" / "model.safetensors")


def test_an_adapter_is_scored_and_continues_text_as_in_peft(tmp_path, llama):
    model = make_adapter(tmp_path / "adapter", llama, target_modules="all-linear")
    corpus = Run(tmp_path, llama).corpus
    prompt = keel_json("tokenize", llama, corpus)[0]
    text = json.loads(corpus.read_text().splitlines()[0])["text"]
    options = ("--prompt", text, "--max-tokens", 8, "--temperature", 0)
    assert keel_json("generate", tmp_path / "adapter", *options)[0]["ids"] == greedy(
        model.merge_and_unload(), prompt, 8
    )
    shutil.copytree(llama, tmp_path / "merged")
    model.base_model.model.save_pretrained(tmp_path / "merged")
    ours, theirs = (keel_json("eval", tmp_path / name, corpus)[0]["loss"] for name in ("adapter", "merged"))
    assert ours == pytest.approx(theirs, rel=1e-6)


def test_a_new_adapter_starts_at_the_base_and_only_it_is_kept(tmp_path, llama):
    run = Run(tmp_path, llama, LORA | {"lora.targets": ["q_proj", "v_proj"]})
    run.train()
    base = load_model(llama)
    assert run.metrics("loss")[0] == pytest.approx(step_loss(base, steps_of(run)[0]).item(), rel=1e-5)
    before = base.state_dict()
    changed = {n.split(".")[-2] for n, one in run.final_tensors().items() if (one != before[n].numpy()).any()}
    assert changed == {"q_proj", "v_proj"}
    for state in ("weight", "moment2"):
        assert sum(one.numel() for one in checkpoint_state(run.checkpoint(5), state).values()) == 4 * 4 * 144

    config = json.loads((run.out / "adapter" / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["target_modules"]) == (4, 6, ["q_proj", "v_proj"])
    trained = logits(load_adapter(run.out / "adapter", base), IDS)
    assert distance(keel_logits(run.out / "final", IDS), trained) < 1e-4
    keel("export", run.out, "--format", "peft", "--out", tmp_path / "again")
    assert_tensors_agree(
        load_file(tmp_path / "again" / "adapter_model.safetensors"), adapter_tensors(run), 1e-9
    )


def test_frozen_weights_take_no_memory_but_their_own(tmp_path):
    model = make_model(tmp_path / "model", "llama2", hidden_size=384, intermediate_size=1024)
    weight_bytes = (model / "model.safetensors").stat().st_size
    run = Run(
        tmp_path, model, {"lora.rank": 2, "train.steps": 2, "train.global_batch": 1, "data.seq_len": 16}
    )
    run.train()
    peak = json.loads((run.out / "status.json").read_text())["peak_tensor_bytes"][0]
    assert weight_bytes < peak < 1.15 * weight_bytes
    assert run.events("start")[0]["planned_tensor_bytes"][0] == pytest.approx(peak, rel=0.05)


@pytest.mark.parametrize("variant", ["llama3", "llama2"])
def test_added_tokens_train_under_lora(tmp_path, variant):
    base = make_model(tmp_path / "base", variant, vocab_size=320)
    texts = [f"ber {i} na<|stop|>" for i in range(60)]
    run = Run(tmp_path, base, LORA | {"model.add_tokens": ["<|stop|>"], "train.steps": 30}, texts)
    run.train()
    model = load_adapter(run.out / "adapter")
    ids = keel_json("tokenize", run.out / "adapter", run.corpus)[0]
    assert ids[-1] == 320
    assert logits(model, ids)[-2].argmax() == 320
    assert distance(keel_logits(run.out / "final", ids), logits(model, ids)) < 1e-4
    before, after = (load_model(f).get_input_embeddings().weight for f in (base, run.out / "final"))
    assert torch.equal(before, after[:320])
    assert distance(after[320], before.mean(0)) > 0.1


def test_dropout_has_the_gradient_of_its_own_loss(tmp_path, llama):
    make_adapter(tmp_path / "0", llama, target_modules=r".*(_proj|lm_head)")
    stored = load_file(tmp_path / "0" / "adapter_model.safetensors")

    def first_step(name, dropout=0.3):
        run = Run(tmp_path / f"run{name}{dropout}", tmp_path / name, {"lora.dropout": dropout})
        return first_gradients(run), run.metrics("loss")[0]

    gradients, loss = first_step("0")
    assert abs(first_step("0", 0)[1] - loss) > 1e-3
    names = {name: name.replace(".weight", ".default.weight") for name in stored if "lora" in name}
    gradients = as_peft_names(gradients, names.values())
    norm = sum(one.square().sum() for one in gradients.values()).sqrt().item()
    losses = []
    for step in (0.01, -0.01):
        shutil.copytree(tmp_path / "0", tmp_path / str(step))
        moved = {name: stored[name] + step / norm * gradients[own] for name, own in names.items()}
        save_file(stored | moved, tmp_path / str(step) / "adapter_model.safetensors")
        losses.append(first_step(str(step))[1])
    assert (losses[0] - losses[1]) / 0.02 == pytest.approx(norm, rel=2e-3)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("qwen3", "t2 p2 d2 z3 sequence zero-bubble m1 full"),
        ("gpt2", "t3 d2 z2 selective"),
        ("llama", "t4 p2 c2 interleaved m2"),
    ],
)
def test_a_layout_matches_one_process(tmp_path, model, text):
    assert_lora_matches(train_lora(tmp_path, model, text), train_lora(tmp_path, model, ""))


def test_a_replica_with_nothing_to_score_still_agrees_with_the_others(tmp_path, llama):
    settings = (
        LORA | layout("d2") | {"model.add_tokens": ["</s>"], "train.global_batch": 1, "checkpoint.every": 1}
    )
    run = Run(tmp_path, llama, settings)
    run.train()
    assert run.events("failure") == []


def test_resuming_and_branching_change_no_bit(tmp_path, llama):
    settings = LORA | {"lora.dropout": 0.1, "train.precision": "bf16", "checkpoint.every": 2}
    whole, parts = (Run(tmp_path / name, llama, settings) for name in ("whole", "parts"))
    whole.train()
    parts.train("--stop-after", 3)
    assert "lora.rank: was 4, is now 5" in parts.train(changes={"lora.rank": 5}, status=2).stderr
    parts.train()
    branch = Run(tmp_path / "branch", f"{whole.out}@2", settings | {"lora.dropout": None})
    branch.train()
    assert whole.final_bytes() == parts.final_bytes() == branch.final_bytes()
    assert branch.metrics("step") == [3, 4, 5]


def test_an_adapter_on_a_checkpoint_outlives_that_run(tmp_path, llama):
    first = Run(tmp_path / "first", llama)
    first.train()
    run = Run(tmp_path / "second", f"{first.out}@5", LORA)
    assert "counts from step 1" in run.train("--stop-after", 2).stderr
    expected = step_loss(load_model(first.out / "final"), steps_of(run)[0]).item()
    shutil.rmtree(first.out)
    run.train(changes=layout("d2 z3"))
    assert run.metrics("loss")[0] == pytest.approx(expected, rel=1e-5)
    assert (
        distance(keel_logits(run.out / "final", IDS), logits(load_adapter(run.out / "adapter"), IDS)) < 1e-4
    )


def test_a_base_that_has_moved_or_changed(tmp_path, llama):
    run = Run(tmp_path / "old", shutil.copytree(llama, tmp_path / "old" / "base"), LORA)
    run.train()
    expected = keel_json("eval", run.out / "final", run.corpus)[0]["loss"]
    new = run.folder.rename(tmp_path / "new")
    arguments = ("eval", new / "run@5", new / "text.jsonl")
    assert keel_json(*arguments)[0]["loss"] == pytest.approx(expected, rel=1e-6)
    assert "base_model_name_or_path" in refusal("eval", new / "run" / "adapter", new / "text.jsonl")
    weights = load_file(new / "base" / "model.safetensors")
    save_file({name: one * 2 for name, one in weights.items()}, new / "base" / "model.safetensors")
    assert "no longer holds the weights" in refusal(*arguments)
    shutil.rmtree(new / "base")
    assert "is no longer at" in refusal(*arguments)


def test_a_stored_lora_run_opens(tmp_path):
    stored = ROOT / "tests" / "fixtures" / "lora-v1"
    keel("export", stored / "run@2", "--out", tmp_path / "merged", "--dtype", "float32")
    model = load_adapter(stored / "run" / "adapter", load_model(stored.parent / "tiny-llama"))
    assert distance(logits(load_model(tmp_path / "merged"), [5, 9, 70]), logits(model, [5, 9, 70])) < 1e-5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"lora.targets": ["query"]},
            'lora.targets has "query", which names no suitable module of this llama; use q_proj',
        ),
        ({"lora.targets": ["proj"]}, "names no suitable module"),
        ({"lora.modules_to_save": ["q_proj"]}, "use embed_tokens"),
        ({"lora.targets": ["lm_head"], "lora.modules_to_save": ["lm_head"]}, "keep one"),
    ],
)
def test_a_bad_choice_of_modules_is_refused(tmp_path, llama, settings, message):
    run = Run(tmp_path, llama, settings)
    assert message in run.train(status=2).stderr
    assert not run.out.exists()


def test_what_keel_cannot_compute_of_an_adapter_is_refused(tmp_path, llama):
    make_adapter(tmp_path / "good", llama, target_modules=["q_proj"])
    run = Run(tmp_path, tmp_path / "good", {"lora.rank": 9})
    assert "lora.rank differs from the adapter" in run.train(status=2).stderr
    other = make_model(tmp_path / "other", "llama2", hidden_size=48)
    for number, (keys, message) in enumerate(
        [
            ({"use_dora": True}, "use_dora"),
            ({"peft_type": "IA3"}, "is not LoRA"),
            ({"init_lora_weights": "pissa"}, "changes the base model's weights"),
            (
                {"base_model_name_or_path": str(other)},
                "has shape [72, 3], but the base model calls for [48, 3]",
            ),
            ({"base_model_name_or_path": None}, "does not say which model"),
            ({"trainable_token_indices": [-1]}, "must list token ids"),
            ({"trainable_token_indices": [4]}, "lacks"),
            ({"alpha_pattern": {"(": 2}}, "cannot read"),
        ]
    ):
        folder = shutil.copytree(tmp_path / "good", tmp_path / str(number))
        edit_json(folder / "adapter_config.json", **keys)
        assert message in refusal("eval", folder, run.corpus)
    make_adapter(tmp_path / "lookup", llama, target_modules=["q_proj", "embed_tokens"])
    assert "lora_embedding_A" in refusal("eval", tmp_path / "lookup", run.corpus)
