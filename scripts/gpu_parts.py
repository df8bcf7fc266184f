"""The parts of scripts/offline-gpu.sh. Each returns a line for the report, or raises."""

import contextlib
import importlib.util
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "bench"), str(ROOT / "tests")]
from gpu import CONTENDERS, REHEARSAL, SHAPES, table  # noqa: E402
from support.variants import GPT2_SHAPE, LLAMA_SHAPE, MIXTURES, VARIANTS  # noqa: E402
from workload import whole_lines  # noqa: E402

Keys = dict[str, Any]
CPUS = len(os.sched_getaffinity(0))
NO_CUDNN = {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}
# Two ranks take one GPU, however many the host has, and NCCL connects them through the loopback interface.
ONE_GPU = {
    "KEEL_SHARE_GPU": "1",
    "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0],
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_DEBUG": "WARN",
}
# Those of `keel doctor`.
TOLERANCES = {"fp32": 1e-4, "bf16": 3e-2}
LLAMA = LLAMA_SHAPE | {"model_type": "llama", "hidden_size": 128, "head_dim": 64, "num_attention_heads": 4}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "intermediate_size": 64}
# Such sequences take cuDNN's attention.
WHOLE = {"data.isolate_documents": False, "data.seq_len": 1024, "train.global_batch": 2}
LAYOUTS: dict[str, Keys] = {
    **{f"zero-{stage}": {"parallel.data": 2, "parallel.zero": stage} for stage in range(4)},
    "tensor": {"parallel.tensor": 2},
    "sequence": {"parallel.tensor": 2, "parallel.sequence": True},
    "pipeline": {"parallel.pipeline": 2, "train.micro_batch": 1},
    "zero-bubble": {"parallel.pipeline": 2, "parallel.schedule": "zero-bubble", "train.micro_batch": 1},
    "context": {"parallel.context": 2},
    "context-whole": {"parallel.context": 2} | WHOLE,
    "expert": {"parallel.data": 2, "parallel.expert": 2},
}


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class OutOfTime(Exception):
    pass


class Work:
    """A part's empty folder, its log, and its time."""

    def __init__(self, build: Path, parent: Path, name: str, facts: dict[str, str], end: float) -> None:
        self.build, self.facts, self.end = build, facts, end
        self.folder, self.no_cudnn = parent / name, parent / "no-cudnn"
        self.device = "cuda" if "GPU" in facts else "cpu"
        self.data: Keys = {}
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        (self.folder / "log").touch()

    def output(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    @contextlib.contextmanager
    def started(self, *command: object, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
        """`timeout` ends the command's whole group of processes, even if this script is killed."""
        seconds = "0" if self.end == math.inf else f"{max(self.end - time.monotonic(), 0.1):.2f}"
        variables |= {"KEEL_BUILD": str(self.build), "KEEL_CACHE": str(self.folder / "cache")}
        environment = os.environ | variables | (NO_CUDNN if self.no_cudnn.exists() else {})
        words = ["timeout", "--kill-after=5", seconds, *map(str, command)]
        with (
            open(self.folder / "log", "a") as log,
            subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            ) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()

    def failure(self, what: str) -> Exception:
        return OutOfTime() if time.monotonic() + 0.1 >= self.end else Failed(what)

    def run(self, *command: object, **variables: str) -> None:
        with self.started(*command, **variables) as process:
            if status := process.wait():
                raise self.failure(f"{Path(str(command[0])).name} exited with {status}")

    def training(self, name: str, config: Keys, settings: Keys) -> list[object]:
        """The command that trains a random model on the demo's text, in the folder `name`."""
        (self.folder / "config.json").write_text(json.dumps(config | {"initializer_range": 0.05}))
        shutil.copy(ROOT / "tests" / "fixtures" / "tiny-llama" / "tokenizer.json", self.folder)
        keys: Keys = {"out": str(self.folder / name), "model.from": str(self.folder), "model.init": "random"}
        keys |= {"data.seq_len": 128, "train.steps": 3, "train.global_batch": 4, "train.dropout": 0.1}
        keys |= {
            "train.device": self.device,
            "train.threads": 1,
            "recovery.retries": 0,
            "optimizer.eps": 1e-4,
        }
        keys |= {"train.collectives": "gloo"} if self.device == "cpu" else {}
        words = [
            word
            for key, value in (keys | settings).items()
            for word in ("--set", f"{key}={json.dumps(value)}")
        ]
        return [self.build / "keel", "train", ROOT / "examples" / "demo" / "recipe.toml", *words]

    def events(self, name: str, kind: str) -> list[Keys]:
        return [event for event in whole_lines(self.folder / name / "events.jsonl") if event["kind"] == kind]


def build(work: Work) -> str:
    bundled, bundle = ROOT / "bundled", ROOT / "keel-bundle.tar.gz"
    if not bundled.exists() and bundle.exists():
        work.run("tar", "xf", bundle, "-C", work.folder, "keel/bundled")
        shutil.move(work.folder / "keel" / "bundled", bundled)
    torch = importlib.util.find_spec("torch")
    if not bundled.exists() or torch is None:
        raise Failed("the build needs PyTorch's wheel, and the bundle that scripts/make_bundle.py makes")
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_FLAGS_RELEASE": "-O2 -DNDEBUG",
        "CMAKE_PREFIX_PATH": f"{Path(str(torch.origin)).parent};{bundled}",
        "CMAKE_EXE_LINKER_FLAGS": f"-L{bundled}/lib -Wl,-rpath,{bundled}/lib",
        "PKG_CONFIG_EXECUTABLE": f"{bundled}/bin/pkg-config.bin",
        "KEEL_CUDA": "ON",
        "KEEL_CUDA_ARCHITECTURES": work.facts.get("Architecture", "80;90;100"),
    } | dict.fromkeys(["KEEL_MPI", "KEEL_DOWNLOADS", "KEEL_PARQUET", "KEEL_EXPORTER"], "OFF")
    flags = [f"-D{name}={value}" for name, value in options.items()]
    search = {"PKG_CONFIG_LIBDIR": f"{bundled}/lib/pkgconfig:{bundled}/share/pkgconfig"}
    work.run("cmake", "-G", "Ninja", "-S", ROOT, "-B", work.build, *flags, **search)
    work.run("cmake", "--build", work.build, "-j", CPUS, "--", "keel", "engine_test", **search)
    return "keel and the engine's tests are built"


def doctor(work: Work) -> str:
    command = [work.build / "keel", "doctor", "--device", work.device, "--ranks", 1]
    work.no_cudnn.unlink(missing_ok=True)
    try:
        work.run(*command)
    except Failed:
        if work.device == "cpu":
            raise
        work.run(*command, **NO_CUDNN)
        work.no_cudnn.touch()
        raise Failed("it passes only without cuDNN's attention, so the other parts do without that") from None
    return "every kernel agrees with the portable one"


def engine_tests(work: Work) -> str:
    work.run(work.build / "src" / "engine" / "engine_test", "--gtest_brief=1", "--gtest_filter=-Cpu/*")
    return "the engine's tests pass"


def sanitize(tool: str, work: Work) -> str:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if work.device == "cpu" or not program:
        raise Skipped("it needs a GPU and compute-sanitizer")
    # Without PyTorch's cache, each tensor is an allocation whose bounds are checked. Races are looked for
    # only in Keel's own kernels.
    options = ["--report-api-errors", "no"] if tool == "memcheck" else ["--kernel-name", "kns=run_block"]
    test = [work.build / "src" / "engine" / "engine_test", "--gtest_filter=Checks.PassOnAGpu"]
    try:
        work.run(
            program,
            "--tool",
            tool,
            "--error-exitcode",
            1,
            *options,
            *test,
            PYTORCH_NO_CUDA_MEMORY_CACHING="1",
        )
    except Failed:
        if "Device not supported" in work.output():
            raise Skipped("compute-sanitizer does not support this device") from None
        raise
    if "[  PASSED  ] 1 test" not in work.output():
        raise Failed("the test did not run")
    return "no error in any kernel's checks"


def train_as_the_cpu(config: Keys, settings: Keys, work: Work) -> str:
    def figures(name: str, keys: Keys) -> list[float]:
        work.run(*work.training(name, config, keys), **ONE_GPU)
        steps = whole_lines(work.folder / name / "metrics.jsonl")
        return [step[key] for step in steps for key in ("loss", "grad_norm")]

    alone = {key: value for key, value in settings.items() if not key.startswith("parallel.")}
    expected = figures("expected", alone | {"train.device": "cpu", "train.kernels": "portable"})
    errors = {}
    for precision in TOLERANCES:
        found = figures(precision, settings | {"train.precision": precision})
        errors[precision] = max(abs(a / b - 1) for a, b in zip(found, expected, strict=True))
    detail = " and ".join(f"{error:.1e} in {precision}" for precision, error in errors.items())
    detail = f"{detail} from one rank on the CPU ({work.events('bf16', 'start')[0]['device']})"
    if any(error >= TOLERANCES[precision] for precision, error in errors.items()):
        raise Failed(detail)
    return detail


def doctor_of_two(work: Work) -> str:
    gloo = ["--collectives", "gloo"] if work.device == "cpu" else []
    try:
        work.run(work.build / "keel", "doctor", "--device", work.device, "--ranks", 2, *gloo, **ONE_GPU)
    except Failed:
        # Ranks that take turns on one GPU need not be equally fast.
        if re.findall(r"(?m)^FAILED +(speed of devices|\w+)", work.output()) != ["speed of devices"]:
            raise
    return "every collective is exact"


def kill_and_resume(settings: Keys, work: Work) -> str:
    """Each kill waits for a checkpoint and not for a time, so there is always something to resume from."""
    settings = settings | {"train.steps": 10**6, "train.precision": "bf16", "train.deterministic": True}
    command = work.training("killed", LLAMA, settings | {"checkpoint.every": 3, "recovery.retries": 1})
    # Any valid value must do.
    variables = ONE_GPU | {"CUBLAS_WORKSPACE_CONFIG": ":4096:2:16:8"}
    with work.started(*command, **variables) as process:

        def await_checkpoint(starts: int) -> None:
            while True:
                kinds = [event["kind"] for event in whole_lines(work.folder / "killed" / "events.jsonl")]
                if kinds.count("start") == starts and kinds[-1] == "checkpoint":
                    return
                if process.poll() is not None:
                    raise work.failure("the run ended")
                time.sleep(0.02)

        await_checkpoint(1)
        os.kill(
            json.loads((work.folder / "killed" / "status.json").read_text())["ranks"][-1]["pid"],
            signal.SIGKILL,
        )
        await_checkpoint(2)
        os.killpg(process.pid, signal.SIGKILL)
    last = len(whole_lines(work.folder / "killed" / "metrics.jsonl")) + 3
    work.run(*command, "--stop-after", last, **variables)
    work.run(*work.training("undisturbed", LLAMA, settings), "--stop-after", last, **variables)

    starts = [event["step"] for event in work.events("killed", "start")]
    if len(starts) != 3 or not 0 < starts[1] < starts[2]:
        raise Failed(f"the run began from the steps {starts}")
    manifest = f"checkpoints/step-{last:08}/manifest.json"
    if len({(work.folder / name / manifest).read_text() for name in ("killed", "undisturbed")}) != 1:
        raise Failed(f"step {last} differs from an undisturbed run's")
    return f"it resumed from steps {starts[1]} and {starts[2]}, and step {last} equals an undisturbed run's"


def benchmark(shape: str, contender: str, work: Work) -> str:
    work.run(sys.executable, ROOT / "bench" / "gpu.py", "--one", shape, contender)
    work.data = json.loads(work.output().splitlines()[-1])
    return f"{work.data['step_seconds']:.3f} s a step"


def benchmark_tables(results: dict[str, Keys]) -> str:
    tables = []
    for shape in SHAPES | REHEARSAL:
        rows = {name: results.get(f"bench/{shape}/{name}", {}).get("data") for name in CONTENDERS}
        if measured := {name: row for name, row in rows.items() if row}:
            tables.append(table(shape, measured))
    return "\n\n".join(tables) or "No speed has been measured."


@dataclass(eq=False)
class Part:
    stage: str
    name: str
    run: Callable[[Work], str]
    shares_machine: bool = False  # with its neighbours
    shows_log: bool = False  # even if it passes


def all_parts(has_gpu: bool) -> list[Part]:
    models: dict[str, tuple[Keys, Keys]] = {
        name: ({"model_type": family} | (GPT2_SHAPE if family == "gpt2" else LLAMA_SHAPE) | keys, {})
        for name, (family, keys) in (VARIANTS | MIXTURES).items()
    } | {"whole-sequences": (LLAMA, WHOLE)}
    return [
        Part("build", "build", build),
        Part("test", "kernels/doctor", doctor, shows_log=True),
        Part("test", "kernels/tests", engine_tests),
        *(
            Part("test", f"families/{name}", partial(train_as_the_cpu, *model), shares_machine=True)
            for name, model in models.items()
        ),
        Part("test", "ranks/doctor", doctor_of_two, shows_log=True),
        *(
            Part(
                "test",
                f"ranks/{name}",
                partial(train_as_the_cpu, MIXTRAL if name == "expert" else LLAMA, keys),
            )
            for name, keys in LAYOUTS.items()
        ),
        Part("test", "resume/one-rank", partial(kill_and_resume, WHOLE | {"data.seq_len": 256})),
        Part("test", "resume/two-ranks", partial(kill_and_resume, {"parallel.data": 2})),
        *(Part("test", f"sanitizer/{tool}", partial(sanitize, tool)) for tool in ("memcheck", "racecheck")),
        *(
            Part("bench", f"bench/{shape}/{contender}", partial(benchmark, shape, contender))
            for shape in (SHAPES if has_gpu else REHEARSAL)
            for contender in CONTENDERS
        ),
    ]
