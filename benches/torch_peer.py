"""Trains in PyTorch, and prints each epoch's seconds.

    torch_peer.py DATA CONFIG loader|fused THREADS [KEY=VALUE]...

`loader` is the reference script. `fused` is PyTorch tuned by hand: indexed batches, fused Adam,
no loss read back, and denormals flushed as autoenc flushes them.
"""

import json
import sys
import time
from pathlib import Path

import torch
from autoenc import reference


def fused(rows: torch.Tensor, settings: reference.Settings) -> list[float]:
    train, _ = reference.split(rows, settings["data.validation"], settings["seed"])
    torch.manual_seed(settings["seed"])
    network = reference.Network(train.shape[1], settings)
    optimizer = reference.make_optimizer(network, settings, fused=True)
    seconds = []
    for _ in range(settings["train.epochs"]):
        start = time.perf_counter()
        for batch in torch.randperm(len(train)).split(settings["train.batch_size"]):
            optimizer.zero_grad()
            network.loss(train.index_select(0, batch)).backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    data, config, way, threads, *assignments = sys.argv[1:]
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(threads))
    rows, settings = reference.read_rows(data), reference.read_settings(Path(config), assignments)
    if way == "fused":
        print(json.dumps(fused(rows, settings)))
    else:
        print(json.dumps([epoch["seconds"] for epoch in reference.fit(rows, settings).history[1:]]))


if __name__ == "__main__":
    main()
