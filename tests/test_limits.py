"""An input just past a limit that the docs state is refused with that limit, in little memory."""

import json
import os
import shutil
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.data_rules import write_corpus
from support.programs import BUILD, ROOT, json_lines, keel, keel_json, limit_memory, open_files
from support.runs import Run, edit_json
from support.template_cases import repeated

MIB = 2**20
RECORD_BYTES = 200 * MIB
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
EXCHANGE = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
QUESTION = {"query": "a", "choices": ["b", "c"], "gold": 0}
PAIR = {"prompt": "a", "chosen": "b", "rejected": "c"}
ROOM = 16 * MIB - len(json.dumps({"messages": EXCHANGE, "more": ""}))


def capped(*arguments, mib=256, status=2):
    return keel(*arguments, "--threads", 1, status=status, preexec_fn=lambda: limit_memory(mib))


def refused(*arguments, **options):
    return capped(*arguments, **options).stderr


def accepted(*arguments, **options):
    return json_lines(capped(*arguments, "--json", status=0, **options).stdout)


def write(path, text):
    path.write_text(text)
    return path


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.fixture
def chat(model):
    write(model / "chat_template.jinja", TEMPLATE)
    return model


def write_long_record(path, start, mebibytes):
    """A few kilobytes of zstd that unpack to `start`, a run of letters and one more."""
    frames = [pa.compress(part, "zstd", asbytes=True) for part in (start.encode(), b"a" * MIB, b"a")]
    path.write_bytes(frames[0] + frames[1] * mebibytes + frames[2])
    return path


@pytest.mark.parametrize(
    ("name", "start", "mebibytes", "line"),
    [
        ("a.txt.zst", "", 200, 1),
        ("a.jsonl.zst", '{"text": "a"}\n{"text": "', 200, 2),
        ("a.jsonl.zst", '{"text": "', 20_000, 1),
        ("a.json.zst", '["', 200, 1),
        ("a.csv.zst", 'id,text\n1,"', 200, 2),
    ],
)
def test_a_record(tmp_path, model, name, start, mebibytes, line):
    file = write_long_record(tmp_path / name, start, mebibytes)
    message = refused("prepare", model, file, "--out", tmp_path / "out", "--skip-bad-records", mib=768)
    assert f"{name}:{line}: a record may have at most 200.0 MiB" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not (BUILD / "keel-parquet.so").exists(), reason="built without libparquet")
def test_a_record_in_parquet(tmp_path, chat):
    file = tmp_path / "a.parquet"
    table = pa.table({"text": ["a" * (RECORD_BYTES + 1)]})
    pq.write_table(table, file, compression="zstd", use_dictionary=False, write_statistics=False)
    for flags in ([], ["--format", "chat"]):
        message = refused("tokenize", chat, file, *flags, mib=2048)
        assert "a.parquet:1: a record may have at most 200.0 MiB" in message


def test_nesting_in_a_corpus(tmp_path, model):
    def record(levels):
        return write(tmp_path / "a.jsonl", f'{{"text": "a", "b": {"[" * (levels - 1)}1{"]" * (levels - 1)}}}')

    assert len(accepted("tokenize", model, record(1023))) == 1
    assert "a.jsonl:1: is nested more than 1023 levels" in refused("tokenize", model, record(1024))


def test_columns(tmp_path, model):
    def table(header, row):
        return write(tmp_path / "a.csv", f"text{',' * (header - 1)}\na{',' * (row - 1)}\n")

    assert len(accepted("tokenize", model, table(65_536, 65_536))) == 1
    assert "a.csv:1: has more than 65536 columns" in refused("tokenize", model, table(65_537, 2))
    assert "a.csv:2: the row has more than 65536 cells" in refused("tokenize", model, table(2, 65_537))


@pytest.mark.parametrize("header", ["text,{}", "{},text"])
def test_the_length_of_a_header(tmp_path, model, header):
    def table(size):
        return write(tmp_path / "a.csv", header.format("x" * (size - len("text,\n"))) + "\na,b\n")

    assert len(accepted("tokenize", model, table(256 * 1024))) == 1
    assert "must end within the file's first 256.0 KiB" in refused("tokenize", model, table(256 * 1024 + 1))


def test_lines_of_title(tmp_path, model):
    def table(titles):
        return write(tmp_path / "a.csv", "A title\n" * titles + "id,text\n1,a\n")

    assert len(accepted("tokenize", model, table(100))) == 1
    assert "at most 100 lines of title" in refused("tokenize", model, table(101))


def test_values_to_split_by(tmp_path, model):
    file = write_corpus(tmp_path / "a.jsonl", [QUESTION | {"text": "a", "part": i} for i in range(1001)])
    for command in (["prepare", "--out", tmp_path / "out"], ["vocab"], ["eval"], ["eval", "--task"]):
        message = refused(command[0], model, *command[1:], file, "--split-by", "part")
        assert 'a.jsonl: the field "part" has more than 1000 values' in message


@pytest.mark.parametrize(
    ("at_limit", "past_it", "words"),
    [
        ({"messages": EXCHANGE * 2048}, {"system": "s"}, "at most 4096"),
        ({"messages": EXCHANGE, "more": nested(63)}, {"more": nested(64)}, "more than 64 levels"),
        ({"messages": EXCHANGE, "more": "a" * ROOM}, {"more": "a" * (ROOM + 1)}, "at most 16 MiB"),
    ],
    ids=["turns", "nesting", "bytes"],
)
def test_a_dialogue(tmp_path, chat, at_limit, past_it, words):
    file = write_corpus(tmp_path / "a.jsonl", [at_limit, at_limit | past_it])
    for command in (["tokenize"], ["prepare", "--out", tmp_path / "out"]):
        message = refused(*command, chat, file, "--format", "chat", mib=1024)
        assert "a.jsonl:2: " in message
        assert words in message
    assert len(accepted("tokenize", chat, file, "--format", "chat", "--skip-bad-records", mib=1024)) == 1


def pair_recipe(folder, model, pairs):
    run = Run(folder, model, texts=pairs)
    return write(run.recipe, run.recipe.read_text() + '\nformat = "preference"\n')


@pytest.mark.parametrize(
    ("past_it", "words"),
    [
        ({"chosen": EXCHANGE * 2049, "rejected": EXCHANGE}, "at most 4096"),
        ({"more": nested(64)}, "more than 64 levels"),
        ({"more": "a" * 16 * MIB}, "at most 16 MiB"),
    ],
    ids=["turns", "nesting", "bytes"],
)
def test_a_pair(tmp_path, chat, past_it, words):
    message = refused("prepare", pair_recipe(tmp_path, chat, [PAIR, PAIR | past_it]), mib=1024)
    assert "text.jsonl:2: " in message
    assert words in message


def test_a_pair_with_as_many_fields_as_fit(tmp_path, chat):
    recipe = pair_recipe(tmp_path, chat, [PAIR | {f"F{i}": 0 for i in range(1_000_000)}])
    assert accepted("prepare", recipe, mib=1024)[0]["documents"] == 1


def test_held_out_pairs_that_are_longer_than_a_sequence(tmp_path, chat):
    recipe = pair_recipe(tmp_path, chat, [PAIR])
    write_corpus(tmp_path / "long.jsonl", [PAIR | {"prompt": "a " * 100}])
    said = keel("train", recipe, "--set", "data.source.text.validation_files=long.jsonl").stderr
    assert "data.seq_len ends before an answer in 1 held-out pair" in said
    assert "nan" not in said.replace(str(tmp_path), "")


@pytest.mark.parametrize("command", [["eval", "--task"], ["generate", "--prompts"]], ids=" ".join)
def test_a_file_of_questions_or_prompts(tmp_path, model, command):
    many = write(tmp_path / "a.txt", "a\n" * 500_001)
    assert "more than 500,000 records" in refused(command[0], model, command[1], many, mib=512)
    large = tmp_path / "a.txt.zst"
    large.write_bytes(pa.compress(b"a" * MIB + b"\n", "zstd", asbytes=True) * 20_000)
    assert "holds more than 256.0 MiB" in refused(command[0], model, command[1], large, mib=512)


def test_the_choices_of_a_question(tmp_path, model):
    questions = [QUESTION | {"choices": list(range(count))} for count in (1000, 1001)]
    message = refused("eval", model, "--task", write_corpus(tmp_path / "a.jsonl", questions))
    assert "a.jsonl:2: has 1,001 choices, and a question may have at most 1,000" in message


def test_the_shots_and_labels_of_a_task(tmp_path, model):
    file = write_corpus(tmp_path / "a.jsonl", [QUESTION | {"query": str(i)} for i in range(10_001)])
    assert "1000" in refused("eval", model, "--task", file, "--shots", 1001).replace(",", "")
    for flag, value in (("--shots", 1000), ("--labels", ",".join(map(str, range(1000))))):
        message = refused("eval", model, "--task", file, flag, value)
        assert f"10,001 questions with 1,000 {flag} each are more than 10,000,000" in message


def test_questions_that_are_costly_to_word(tmp_path, model):
    marked = {"activity_label": "a", "ctx_a": "[]" * 8 * MIB, "ctx_b": "", "endings": ["b", "c"], "label": 0}
    write_corpus(tmp_path / "tasks" / "marks.jsonl", [marked])
    write_corpus(tmp_path / "tasks" / "breaks.jsonl", [{"query": "a", "answer": "a" + "\n" * MIB + "b"}])
    lines = keel_json("eval", model, "--task", tmp_path / "tasks", "--seq-len", 8)
    assert [line["questions"] for line in lines] == [1, 1]


def test_tokens_to_add(tmp_path, model):
    command = [
        "vocab",
        model,
        write_corpus(tmp_path / "a.jsonl", ["abc"]),
        "--out",
        tmp_path / "out",
        "--add",
    ]
    assert "1000000" in refused(*command, 1_000_001).replace(",", "")
    assert 0 < accepted(*command, 1_000_000)[0]["added"] < 3


def test_the_files_of_models_to_merge(tmp_path, model):
    keel("export", model, "--out", tmp_path / "shards", "--shard-gb", 1e-6)
    command = ["merge", *[tmp_path / "shards"] * 10, "--out", tmp_path / "out"]
    message = keel(*command, status=2, preexec_fn=open_files(64, 64)).stderr
    assert "a process may open at most 64" in message
    keel(*command, preexec_fn=open_files(64, 1024))
    assert (tmp_path / "out" / "model.safetensors").exists()


def recursion(depth):
    return f"{{% macro f(n) %}}{{{{ f(n - 1) if n > 1 }}}}{{% endmacro %}}{{{{ f({depth}) }}}}"


# Each makes a template of a given size, and has the largest size that is allowed.
TEMPLATE_LIMITS = {
    "at most 1.0 MiB": (lambda size: "{#" + " " * (size - len(TEMPLATE) - 4) + "#}", MIB),
    "nested more than 100 deep": (lambda size: "{% if x %}" * (size - 1) + "{% endif %}" * (size - 1), 100),
    "more than 500 operations": (lambda size: "{% set x = 1" + " + 1" * (size - 1) + " %}", 500),
    "more than 128 deep": (recursion, 128),
    "longer than 64 MiB": (lambda size: f"{{% set x = 'a' * {size} %}}", 64 * MIB),
    "more than 1000000 items": (lambda size: f"{{% set x = [1] * {size} %}}", 1_000_000),
    "more than 100000 ": (lambda size: f"{{% set x = range({size}) %}}", 100_000),
}


@pytest.mark.parametrize("words", TEMPLATE_LIMITS)
def test_a_template(tmp_path, chat, words):
    make, limit = TEMPLATE_LIMITS[words]
    command = ["tokenize", chat, write_corpus(tmp_path / "a.jsonl", [EXCHANGE] * 2), "--format", "chat"]
    expected = accepted(*command)
    write(chat / "chat_template.jinja", make(limit) + TEMPLATE)
    assert accepted(*command) == expected
    write(chat / "chat_template.jinja", make(limit + 1) + TEMPLATE)
    assert words in refused(*command)


TEMPLATE_WORK = {
    "more than 2000 levels": repeated(2001, 1, "[ns.x]") + "{{ ns.x|tojson }}",
    "50000000 steps": "{% set r = range(7072) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
    "512 MiB of memory": repeated(513, 1, f"'a' * {MIB}"),
}


@pytest.mark.parametrize("words", TEMPLATE_WORK)
def test_the_work_of_one_rendering(tmp_path, chat, words):
    write(chat / "chat_template.jinja", "{% if costly %}" + TEMPLATE_WORK[words] + "{% endif %}" + TEMPLATE)
    file = write_corpus(tmp_path / "a.jsonl", [{"messages": EXCHANGE, "chat_template_kwargs": {"costly": 1}}])
    assert words in refused("tokenize", chat, file, "--format", "chat", mib=1024)


def test_a_template_within_the_tokenizers_config(tmp_path, model):
    write(model / "tokenizer_config.json", json.dumps({"chat_template": " " * (MIB + 1)}))
    file = write_corpus(tmp_path / "a.jsonl", [EXCHANGE] * 2)
    assert "over the limit of 1 MiB" in refused("tokenize", model, file, "--format", "chat")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("data.source.text.name", "a" * 101, "at most 100 bytes"),
        ("data.source.text.validation_documents", 4_000_001, "to 4,000,000"),
        ("lora.rank", 4097, "to 4,096"),
    ],
    ids=["name", "validation", "rank"],
)
def test_a_recipes_data(tmp_path, model, key, value, words):
    assert words in refused("prepare", Run(tmp_path, model).recipe, "--set", f"{key}={value}")


def refused_export(model, **options):
    out = model.parent / "out.gguf"
    message = refused("export", model, "--out", out, **options)
    assert not out.exists()
    return message


@pytest.mark.parametrize(
    ("name", "mebibytes"),
    [
        ("config.json", 64),
        ("generation_config.json", 64),
        ("tokenizer_config.json", 64),
        ("special_tokens_map.json", 64),
        ("model.safetensors.index.json", 64),
        ("adapter_config.json", 16),
    ],
)
def test_the_json_files_of_a_model(model, name, mebibytes):
    if name in ("model.safetensors.index.json", "adapter_config.json"):
        (model / "model.safetensors").unlink()
    write(model / name, json.dumps({"more": nested(64)}))
    assert f"{name}: nested more than 64 levels" in refused_export(model)
    os.truncate(model / name, mebibytes * MIB + 1)
    assert f"bytes, and such a file may have at most {mebibytes}.0 MiB" in refused_export(model)


def test_the_header_of_safetensors(tmp_path, model):
    adapter = shutil.copytree(ROOT / "tests/fixtures/lora-v1/run/adapter", tmp_path / "adapter")
    for file in (model / "model.safetensors", adapter / "adapter_model.safetensors"):
        file.write_bytes(struct.pack("<Q", 100_000_001) + b"{")
        os.truncate(file, 100_000_009)
        assert "may have at most 100,000,000" in refused_export(file.parent)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"num_hidden_layers": 4097}, "from 1 to 4096"),
        ({"hidden_size": 2**20, "intermediate_size": 2**24}, "over 1e+14 parameters"),
    ],
)
def test_the_size_of_a_model(model, keys, words):
    edit_json(model / "config.json", **keys)
    assert words in refused_export(model)


def test_a_token_in_gguf(model):
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["a" * 4097] = 320
    write(model / "tokenizer.json", json.dumps(tokenizer))
    assert "a GGUF export takes at most 4096" in refused_export(model)


def test_a_card_is_passed_over(tmp_path, model):
    for size in (8 * MIB, 8 * MIB + 1):
        write(model / "README.md", "---\nlicense: mit\n---\n".ljust(size))
        notes = capped("export", model, "--out", tmp_path / str(size), status=0).stderr
        assert ("at most 8.0 MiB" in notes) == (size > 8 * MIB)
        assert ("mit" in (tmp_path / str(size) / "README.md").read_text().split("---")[1]) == (
            size == 8 * MIB
        )


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("a.swf.zst", "; Version: 2.2\n", "a.swf.zst:2: a line is longer than 64.0 MiB"),
        ("a.json.zst", '{"jobs": [{"name": "', "a.json.zst:1: a record takes more than 256 MiB"),
    ],
    ids=["line", "job"],
)
def test_a_trace(tmp_path, name, start, words):
    trace = write_long_record(tmp_path / name, start, 20_000)
    result = keel("simulate", trace, "--devices", 8, status=2, preexec_fn=lambda: limit_memory(1024))
    assert words in result.stderr
