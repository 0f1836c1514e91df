"""The cells of networks that came from PyTorch, each beside its own module, in one process."""

import os
import re
import runpy
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import onnxruntime
import torch
from autoenc import from_torch
from harness import BINARY, ROOT, Cell, run
from peer import best
from torch import Tensor, nn

# The styles in which people write networks. These are small, so they measure each side's overhead.
STYLES = runpy.run_path(str(ROOT / "tests/networks.py"))
BATCH_SIZE = 128


def halves(encoder: list[nn.Module], decoder: list[nn.Module]) -> nn.Module:
    net: nn.Module = STYLES["Halves"]()
    net.encoder = nn.Sequential(*encoder)
    net.decoder = nn.Sequential(*decoder)
    return net


def dense(norm: Callable[[int], nn.Module]) -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, outputs), norm(outputs), nn.LeakyReLU(0.2), nn.Dropout(0.1)]

    encoder = [*block(784, 512), *block(512, 128), nn.Linear(128, 32)]
    return halves(encoder, [*block(32, 128), *block(128, 512), nn.Linear(512, 784)])


def convolutional(pools: bool) -> nn.Module:
    def down(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, 1 if pools else 2, 1)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), *[nn.MaxPool2d(2)] * pools]

    def up(inputs: int, outputs: int) -> list[nn.Module]:
        if pools:
            return [nn.Upsample(scale_factor=2), nn.Conv2d(inputs, outputs, 3, 1, 1)]
        return [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]

    encoder = [*down(3, 32), *down(32, 64), nn.Flatten(), nn.Linear(4096, 64)]
    start = [nn.Linear(64, 4096), nn.Unflatten(1, (64, 8, 8))]
    return halves(encoder, [*start, *up(64, 32), nn.ReLU(), *up(32, 3)])


def residual() -> nn.Module:
    block = STYLES["BasicBlock"]
    encoder = [nn.Conv2d(3, 16, 3, 1, 1), block(16, 32, 2), block(32, 64, 2), nn.Conv2d(64, 4, 1)]
    decoder = [nn.Conv2d(4, 64, 1), block(64, 64, 1), nn.ConvTranspose2d(64, 3, 4, 4)]
    return halves(encoder, decoder)


def modules() -> Iterator[tuple[str, Any, tuple[int, ...]]]:
    yield "784-512-128-32 with batch norm", dense(nn.BatchNorm1d), (784,)
    yield "784-512-128-32 with layer norm", dense(nn.LayerNorm), (784,)
    yield "strided convolutions on 32 x 32", convolutional(pools=False), (3, 32, 32)
    yield "pooled convolutions on 32 x 32", convolutional(pools=True), (3, 32, 32)
    yield "residual blocks on 32 x 32", residual(), (3, 32, 32)
    for name, style in STYLES["NETWORKS"].items():
        yield name, style(), style.shape


def epoch(net: nn.Module, optimizer: torch.optim.Optimizer, rows: Tensor) -> None:
    for batch in torch.randperm(len(rows)).split(BATCH_SIZE):
        inputs = rows[batch]
        outputs = net(inputs)
        outputs = outputs["reconstruction"] if isinstance(outputs, dict) else outputs
        outputs = outputs[0] if isinstance(outputs, tuple) else outputs
        optimizer.zero_grad()
        nn.functional.mse_loss(outputs.reshape(inputs.shape), inputs).backward()
        optimizer.step()


def in_chunks(encode: Callable[[Any], Any], rows: Any, size: int) -> None:
    with torch.inference_mode():
        for start in range(0, len(rows), size):
            encode(rows[start : start + size])


def seconds(job: Callable[[], Any]) -> float:
    time.sleep(0.05)  # The other side's threads spin for a while after their work.
    return best(job, least=0.2)


def networks() -> Iterator[Cell]:
    """Seconds for an epoch in batches of 128, and for `transform`, beside the module itself in
    eager PyTorch with fused Adam. onnxruntime runs our export, and is in no ratio."""
    torch.set_num_threads(2)
    for name, net, shape in modules():
        if not re.search(os.environ.get("CELLS", ""), name):
            continue
        model = from_torch(net, torch.rand(3, *shape)).set_params(config="plain", n_jobs=2)
        is_large = sum(it.numel() for it in net.parameters()) > 50_000
        rows = torch.rand((4 if len(shape) == 3 else 40) * BATCH_SIZE if is_large else 2560, *shape)

        model.set_params(settings={"train.epochs": 3, "train.batch_size": BATCH_SIZE}).fit(rows)
        ours = min(it["seconds"] for it in model.history_[1:])
        optimizer = torch.optim.Adam(net.parameters(), fused=True)
        theirs = seconds(partial(epoch, net.train(), optimizer, rows))
        yield Cell(f"train, {name}", 2, ours, {"PyTorch, eager": theirs}, {"onnxruntime": ""})

        rows = rows.repeat(4, *[1] * len(shape))
        model.save("m", force=True)
        run([BINARY, "export", "m", "--format=onnx", "--out=onnx", "--force"])
        session = onnxruntime.InferenceSession("onnx/encoder.onnx")

        def onnx(chunk: Any, session: Any = session) -> Any:
            return session.run(None, {"rows": chunk})

        ours = seconds(partial(model.transform, rows.numpy()))
        theirs, runtimes = (
            min(seconds(partial(in_chunks, encode, given, size)) for size in (128, 2048))
            for encode, given in [(net.eval().codes, rows), (onnx, rows.flatten(1).numpy())]
        )
        more = {"onnxruntime": f"{runtimes:.3g}"}
        yield Cell(f"encode, {name}", 2, ours, {"PyTorch, eager": theirs}, more)
