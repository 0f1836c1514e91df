"""How the benchmark runs each side, and what it keeps of a comparison."""

import csv
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent.absolute()
ROOT = HERE.parent
BINARY = Path(os.environ.get("AUTOENC", ROOT / "target/release/autoenc")).absolute()
PAPER = ROOT / "experiments/recipes/bourlard-2022.yaml"
LIBRARIES = {"jax": "JAX", "torch": "PyTorch", "sklearn": "scikit-learn", "onnx": "onnxruntime"}
TRAINERS = ("jax", "torch", "sklearn")
# Shapes that are drawn are new on each run, so that nothing can be tuned to them.
SEED = int(os.environ.get("SEED", random.randrange(10**6)))

# Holds every side to the instructions of a processor without AVX-512.
AVX2 = {
    "AUTOENC_SIMD": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass
class Cell:
    name: str
    cores: int
    ours: float
    # Seconds, by the library and the way it was used.
    peers: dict[str, float]
    more: dict[str, str] = field(default_factory=dict)
    is_one_row: bool = False

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours


def held(command: list[Any], cores: int) -> list[str]:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    return ["taskset", "-c", allowed, *map(str, command)]


def run(command: list[Any], cores: int = 2, avx2: bool = False) -> tuple[float, str]:
    """The seconds and the output of a process that is held to the first `cores` cores."""
    start, environment = time.perf_counter(), os.environ | (AVX2 if avx2 else {})
    output = subprocess.check_output(held(command, cores), text=True, env=environment)
    return time.perf_counter() - start, output


def fit(data: str, *flags: Any, cores: int = 2, avx2: bool = False) -> tuple[float, Any]:
    """Into the folder `m`."""
    command = [BINARY, "fit", data, "--out=m", "--force", "--json", "--quiet", *flags]
    seconds, output = run(command, cores, avx2)
    return seconds, json.loads(output)


def best_epoch() -> float:
    with open("m/history.csv") as file:
        return min(float(row["seconds"]) for row in list(csv.DictReader(file))[1:])


@cache
def server(library: str, cores: int, avx2: bool) -> "subprocess.Popen[str]":
    command = held([sys.executable, "-W", "ignore", HERE / "peer.py", library, cores], cores)
    pipe, environment = subprocess.PIPE, os.environ | (AVX2 if avx2 else {})
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def peers(
    *job: Any, cores: int = 2, avx2: bool = False, only: Collection[str] = TRAINERS
) -> dict[str, float]:
    """The seconds of each library's each way, on the same cores as ours."""
    seconds: dict[str, float] = {}
    for library in only:
        name = LIBRARIES[library]
        process = server(library, cores, avx2)
        assert process.stdin and process.stdout
        print(json.dumps(job), file=process.stdin, flush=True)
        found = json.loads(process.stdout.readline())
        seconds |= {f"{name}, {way}": value for way, value in found.items()}
        time.sleep(0.05)  # Its threads spin for a while after their work.
    return seconds


def machine() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    flags = facts["flags"].split()
    best = next(it for it in ("avx512_bf16", "avx512f", "avx2", "sse2") if it in flags)
    cores = len(os.sched_getaffinity(0))
    return f"{facts['model name']} (family {facts['cpu family']}, with {best}), {cores} cores"


@cache
def peak() -> float:
    """One core's GFLOP/s in f32."""
    return float(run([ROOT / "target/release/examples/peak"], 1)[1])
