"""Of a model that also sees, the text model trains and all else comes back as it was."""

import json
import shutil

import pytest
import torch
from peft import AutoPeftModel
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.adapters import load_adapter, logits, make_adapter
from support.programs import keel, refusal
from support.reference import distance, keel_logits, load_model, step_loss, steps_of, text_parameters
from support.runs import Run, edit_json, flip_bit
from support.small_models import WRAPPED, make_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = [7, 320, 40, 222, 5, 310, 41, 9, 100, 3]
PROCESSOR = {"preprocessor_config.json": b'{"size":  14}\n', "processor_config.json": b"{}"}


def stored(folder):
    return {
        name: one.clone()
        for file in folder.glob("model*.safetensors")
        for name, one in load_file(file).items()
    }


def add_tensors(folder, tensors):
    save_file(stored(folder) | tensors, folder / "model.safetensors", {"format": "pt"})


def assert_only_the_text_model_changed(folder, before, trained):
    after = stored(folder)
    assert after.keys() == before.keys()
    same = {name for name, one in before.items() if one.dtype == after[name].dtype and one.equal(after[name])}
    assert {name for name in before if not trained(name)} <= same < before.keys()


def is_text(name):
    return not any(word in name for word in ("vision", "visual", "projector", "mtp"))


@pytest.mark.parametrize("variant", WRAPPED)
def test_the_other_tensors_and_the_processor_outlive_the_source(tmp_path, variant):
    source = make_model(tmp_path / "source", variant, torch.bfloat16)
    add_tensors(source, {"mtp.odd": torch.arange(3, dtype=torch.int8), "mtp.wide": torch.rand(2).double()})
    for name, text in PROCESSOR.items():
        (source / name).write_bytes(text)
    before = stored(source)
    run = Run(tmp_path, source, {"train.steps": 2})
    run.train("--stop-after", 1)
    shutil.rmtree(source)
    run.train()
    keel("export", f"{run.out}@2", "--out", tmp_path / "shards", "--shard-gb", 1e-4, "--dtype", "float16")
    for folder in (run.out / "final", tmp_path / "shards"):
        assert_only_the_text_model_changed(folder, before, is_text)
        assert {name: (folder / name).read_bytes() for name in PROCESSOR} == PROCESSOR
        assert distance(keel_logits(folder, IDS), logits(load_model(folder), IDS)) < 1e-4


@pytest.mark.parametrize("variant", ["gemma3-vision", "mistral3-vision", "qwen2.5-vision"])
def test_the_names_that_transformers_gives_them_in_memory(tmp_path, variant):
    source = make_model(tmp_path / "source", variant)
    model = load_model(source)
    before = {name: one.detach().clone() for name, one in model.named_parameters()}
    assert before.keys() != stored(source).keys()
    expected = logits(model, IDS)
    save_file(before, source / "model.safetensors", {"format": "pt"})
    keel("export", source, "--out", tmp_path / "out")
    torch.testing.assert_close(stored(tmp_path / "out"), before, rtol=0, atol=0)
    assert distance(keel_logits(source, IDS), expected) < 1e-4


def test_an_older_qwen_config_with_the_text_model_at_its_top(tmp_path):
    source = make_model(tmp_path / "source", "qwen2.5-vision")
    config = json.loads((source / "config.json").read_text())
    text = config.pop("text_config")
    del text["rope_parameters"]
    scaling = {"rope_theta": 300.0, "rope_scaling": {"type": "mrope", "mrope_section": [2, 2, 2]}}
    (source / "config.json").write_text(json.dumps(text | config | scaling))
    keel("export", source, "--out", tmp_path / "out")
    expected = logits(load_model(source), IDS)
    assert distance(keel_logits(source, IDS), expected) < 1e-4
    assert distance(logits(load_model(tmp_path / "out"), IDS), expected) < 1e-6


def test_the_keys_and_values_that_gemma_4_stores_for_layers_that_borrow_them(tmp_path):
    source = make_model(tmp_path / "source", "gemma4-small")
    unused = {"model.layers.3.self_attn.k_proj.weight": torch.rand(32, 72)}
    add_tensors(source, unused)
    run = Run(tmp_path, source, {"train.steps": 1})
    run.train()
    assert_only_the_text_model_changed(run.out / "final", stored(source), lambda name: name not in unused)


@pytest.mark.parametrize("starts_from_a_run", [False, True])
def test_a_damaged_copy_is_refused_and_then_repaired_from_the_source(tmp_path, starts_from_a_run):
    source = make_model(tmp_path / "source", "gemma3-vision")
    first = Run(tmp_path / "first", source, {"train.steps": 1})
    if starts_from_a_run:
        first.train()
    run = Run(tmp_path, first.out if starts_from_a_run else source, {"train.steps": 2})
    run.train("--stop-after", 1)
    flip_bit(run.out / "model-files" / "carried.safetensors", -1)
    assert "carried.safetensors is missing or damaged" in refusal(
        "export", run.out, "--out", tmp_path / "out"
    )
    run.train()
    assert_only_the_text_model_changed(run.out / "final", stored(source), is_text)


@pytest.mark.parametrize("variant", WRAPPED)
def test_an_adapter_with_new_tokens_loads_in_peft_and_leaves_the_tower_alone(tmp_path, variant):
    source = make_model(tmp_path / "source", variant)
    run = Run(tmp_path, source, {"lora.rank": 2, "train.steps": 2, "model.add_tokens": ["<|new|>", "</s>"]})
    run.train()
    assert_only_the_text_model_changed(run.out / "final", stored(source), is_text)
    model = load_adapter(run.out / "adapter", load_model(source))
    assert all(is_text(name) for name, _ in model.named_parameters() if "lora_" in name)
    assert (
        distance(logits(AutoPeftModel.from_pretrained(run.out / "adapter"), IDS), logits(model, IDS)) < 1e-5
    )
    if variant.startswith("gemma"):
        assert distance(logits(load_adapter(run.out / "adapter"), IDS), logits(model, IDS)) < 1e-5
    assert distance(logits(model, IDS), logits(load_model(source), IDS)) > 0.01
    assert distance(logits(model, IDS), logits(load_model(run.out / "final"), IDS)) < 1e-4


def test_adapters_and_the_text_model_that_transformers_takes_out_of_qwen_3_5(tmp_path):
    source = make_model(tmp_path / "source", "qwen3.5-vision")
    AutoModelForCausalLM.from_pretrained(source).save_pretrained(shutil.copytree(source, tmp_path / "text"))
    model = make_adapter(tmp_path / "adapter", tmp_path / "text", target_modules="all-linear")
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=str(source))
    keel("export", tmp_path / "adapter", "--out", tmp_path / "merged")
    assert distance(logits(load_model(tmp_path / "merged"), IDS), logits(model, IDS)) < 1e-4
    assert distance(keel_logits(tmp_path / "text", IDS), logits(load_model(source), IDS)) < 1e-4


@pytest.mark.parametrize("variant", ["gemma4-vision", "qwen3.5-vision"])
@pytest.mark.parametrize("lora", [{}, {"lora.rank": 2}])
def test_tokens_beyond_the_embedding(tmp_path, variant, lora):
    source = make_model(tmp_path / "source", variant)
    tokens = [f"<|new{i}|>" for i in range(14)]
    run = Run(tmp_path, source, {"train.steps": 1, "model.add_tokens": tokens} | lora)
    run.train()
    ids = [*IDS, 333, 8]
    expected = logits(load_model(run.out / "final"), ids)
    assert expected.shape[1] == 334
    assert distance(keel_logits(run.out / "final", ids), expected) < 1e-4


@pytest.mark.parametrize("variant", WRAPPED)
def test_random_weights_give_the_text_model_alone(tmp_path, variant):
    source = make_model(tmp_path / "source", variant)
    wrapped = load_model(source)
    (source / "model.safetensors").unlink()
    # The only step's rate is 0, so the export is the model that computed the loss.
    run = Run(tmp_path, source, {"model.init": "random", "train.steps": 1, "optimizer.schedule": "linear"})
    run.train()
    model = load_model(run.out / "final")
    count = sum(one.numel() for one in text_parameters(wrapped).values())
    assert model.num_parameters() == count
    assert run.metrics("loss") == pytest.approx([step_loss(model, steps_of(run)[0]).item()], rel=1e-5)


def test_a_small_gemma_whose_tokenizer_has_a_picture_token_beyond_the_embedding(tmp_path):
    source = make_model(tmp_path / "source", "gemma3", vocab_size=320)
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokenizer.add_special_tokens(["<image_soft_token>"])
    tokenizer.save(str(source / "tokenizer.json"))
    run = Run(tmp_path, source, {"train.steps": 1})
    run.train()
    assert run.metrics("loss") == pytest.approx(
        [step_loss(load_model(source), steps_of(run)[0]).item()], rel=1e-5
    )
    assert load_model(run.out / "final").config.vocab_size == 320
    assert AutoTokenizer.from_pretrained(run.out / "final").encode("a<image_soft_token>")[-1] == 320
    more = Run(tmp_path / "more", source, {"train.steps": 1, "model.add_tokens": ["<|new|>"]})
    more.train()
    assert load_model(more.out / "final").config.vocab_size == 322
    assert AutoTokenizer.from_pretrained(more.out / "final").encode("<image_soft_token><|new|>")[-2:] == [
        320,
        321,
    ]
    prompt = ("--prompt", "a<image_soft_token>", "--special-tokens", "tokens")
    assert "beyond the embedding" in refusal("generate", run.out / "final", *prompt)
