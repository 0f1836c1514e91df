"""Serves one library's side of the benchmark: a JSON job on each line in, its seconds out.

    peer.py torch|jax|sklearn THREADS

A job names a function of that library's module, which gives something to time for each way that the
library can be used. Each of those is called once before the clock starts, so that it is compiled.
"""

import gzip
import importlib
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import yaml
from numpy.typing import NDArray
from safetensors.numpy import load_file

Array: TypeAlias = NDArray[Any]
Ways: TypeAlias = dict[str, Callable[[], Any]]

DEVICE = os.environ.get("DEVICE", "cpu")


def digits(count: int) -> Array:
    """`[count, 784]` from 0 to 1: the bundled test digits, repeated as often as it takes."""
    path = Path(__file__).parent.parent / "assets/mnist/t10k-images-idx3-ubyte.gz"
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
    return np.resize(pixels, (count, 784)) / np.float32(255)


class Saved:
    """A model folder of ours, and rows for it."""

    def __init__(self, folder: str, data: str) -> None:
        self.folder = folder
        self.settings = yaml.safe_load(Path(folder, "config.yaml").read_text())
        self.goal, self.train = self.settings["objective"], self.settings["train"]
        self.layers = json.loads(Path(folder, "model.json").read_text())["layers"]
        self.state = load_file(f"{folder}/weights.safetensors")
        self.raw = np.load(data)
        self.shape = self.layers.get("layout", {}).get("shape", [self.layers["inputs"]])

    def scaled(self) -> Array:
        flat = self.raw.reshape(len(self.raw), -1)
        return np.asarray((flat - self.state.get("shift", 0)) / self.state.get("scale", 1), "f4")

    def check(self, rebuilt: Array) -> None:
        """A peer's own forward pass must give the error that we measured."""
        found = np.square(rebuilt - self.scaled()).sum(1).mean()
        unit = float(np.mean(self.state.get("scale", 1))) ** 2
        wanted = json.loads(Path(self.folder, "metrics.json").read_text())["error"]["train"]
        assert math.isclose(found * unit, wanted, rel_tol=1e-3), (found * unit, wanted)


def best(job: Callable[[], Any], least: float = 0.3, repeats: int = 2) -> float:
    """The shortest of `repeats` calls, or of as many as fill the `least` seconds."""
    times: list[float] = []
    end = time.perf_counter() + least
    while len(times) < repeats or time.perf_counter() < end:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def serve(library: str, threads: int) -> None:
    module = importlib.import_module(f"{library}_peer")
    module.use_threads(threads)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        seconds: dict[str, float] = {}
        for way, job in getattr(module, name)(*arguments).items():
            job()
            seconds[way] = best(job)
        print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
