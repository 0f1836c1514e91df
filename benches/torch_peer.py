"""PyTorch tuned by hand: indexed batches of rows that are scaled beforehand, channels last, flushed
denormals, and no loss read back."""

import copy
import runpy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from peer import DEVICE, Saved, Ways
from torch import Tensor, nn


def use_threads(count: int) -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(count)
    torch.backends.cudnn.benchmark = True


class Objective(nn.Module):
    def __init__(self, saved: Saved, rounded: bool) -> None:
        super().__init__()
        model: Any = runpy.run_path(f"{saved.folder}/model.py")["load"]().train()
        self.model = model.to(memory_format=torch.channels_last)
        self.goal, self.shape, self.rounded = saved.goal, saved.shape, rounded
        self.encoder = model.encoder[:-1] if self.goal["latent"] == "variational" else model.encoder
        self.decoder = model.decoder[:-1] if self.goal["loss"] == "cross-entropy" else model.decoder
        layers = [nn.Linear(saved.settings["model"]["dim"], 128), nn.ReLU()]
        self.critic = nn.Sequential(*layers, nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        goal, terms = self.goal, []
        seen = x + torch.randn_like(x) if goal["noise"] == "gaussian" else x
        with torch.autocast(DEVICE, enabled=self.rounded):
            codes = self.encoder(seen.view(-1, *self.shape)).float()
        if goal["l1"]:
            terms.append(goal["l1"] * codes.abs().sum())
        if goal["kl"]:
            mean = codes.mean(0)
            terms.append(-len(x) * (0.05 * mean.log() + 0.95 * (-mean).log1p()).sum())
        if goal["contraction"]:
            norms = self.encoder[0].weight.square().sum(1)
            terms.append(((codes * (1 - codes)).square() * norms).sum())
        if goal["latent"] == "adversarial":
            terms.append(-F.logsigmoid(self.critic(codes)).sum())
        if goal["latent"] == "variational":
            mean, log_variance = codes.chunk(2, 1)
            terms.append(0.5 * (mean.square() + log_variance.expm1() - log_variance).sum())
            codes = mean + (0.5 * log_variance).exp() * torch.randn_like(mean)
        with torch.autocast(DEVICE, enabled=self.rounded):
            y = self.decoder(codes).flatten(1).float()
        if hasattr(self.model, "low"):
            y = y.detach().clamp(self.model.low, self.model.high) + (y - y.detach())
        if goal["loss"] == "cross-entropy":
            loss = F.binary_cross_entropy_with_logits(y, x, reduction="sum")
        elif goal["loss"] == "correntropy":
            loss = -8 * (F.mse_loss(y, x, reduction="none") / -8).expm1().sum()
        else:
            loss = F.mse_loss(y, x, reduction="sum")
        return sum(terms, loss) / len(x), codes.detach()


def train(folder: str, data: str, compiles: bool) -> Ways:
    saved = Saved(folder, data)
    rows, settings = torch.from_numpy(saved.scaled()).to(DEVICE), saved.train
    start = Objective(saved, settings["precision"] == "bf16").to(DEVICE)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings["optimizer"]]

    def epochs(fused: bool, compiled: bool = False, graphed: bool = False) -> Callable[[], None]:
        own = copy.deepcopy(start).to(DEVICE)
        objective = torch.compile(own, dynamic=False) if compiled else own
        options = {"weight_decay": settings["weight_decay"], "fused": fused, "capturable": graphed}
        optimizer, critic_optimizer = (
            kind(it.parameters(), 1e-4, **options) for it in (own.model, own.critic)
        )

        def step(batch: Tensor) -> None:
            optimizer.zero_grad()
            total, codes = objective(rows.index_select(0, batch))
            total.backward()
            optimizer.step()
            if saved.goal["latent"] == "adversarial":
                critic_optimizer.zero_grad()
                real, fake = own.critic(torch.cat([torch.randn_like(codes), codes])).chunk(2)
                (-F.logsigmoid(torch.cat([real, -fake])).mean()).backward()
                critic_optimizer.step()

        run = as_graph(step, settings["batch_size"]) if graphed else step

        def epoch() -> None:
            for batch in torch.randperm(len(rows), device=DEVICE).split(settings["batch_size"]):
                run(batch)
            if DEVICE == "cuda":
                torch.cuda.synchronize()

        return epoch

    torch.compiler.reset()
    if DEVICE == "cuda":
        return {"eager": epochs(True), "graph": epochs(True, graphed=True)}
    ways: Ways = {"eager": epochs(False), "fused": epochs(True)}
    return ways | ({"compiled": epochs(True, compiled=True)} if compiles else {})


def as_graph(step: Callable[[Tensor], None], batch_size: int) -> Callable[[Tensor], None]:
    """The whole step, with its optimiser, as a CUDA graph."""
    indices = torch.arange(batch_size, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(indices)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step(indices)

    def replay(batch: Tensor) -> None:
        indices.copy_(batch)
        graph.replay()

    # The graph only points at the weights and the optimiser's state, which `step` keeps alive.
    replay.__dict__["step"] = step
    return replay


def probe(data: str, labels: str) -> Ways:
    rows, classes = (torch.from_numpy(np.load(name)) for name in (data, labels))
    network = nn.Sequential(nn.Linear(rows.shape[1], 1200), nn.Sigmoid(), nn.Linear(1200, 10))
    optimizer = torch.optim.Adam(network.parameters(), 0.01, fused=True)

    def epoch() -> None:
        for batch in torch.randperm(len(rows)).split(100):
            optimizer.zero_grad()
            F.cross_entropy(network(rows.index_select(0, batch)), classes[batch]).backward()
            optimizer.step()

    return {"fused": epoch}


def apply(folder: str, data: str, scores: bool) -> Ways:
    model: Any = runpy.run_path(f"{folder}/model.py")["load"]()
    model, rows = (
        model.to(DEVICE, memory_format=torch.channels_last),
        torch.from_numpy(np.load(data)),
    )

    def of(x: Tensor) -> Any:
        x = x.to(DEVICE)
        return (model(x).view_as(x) - x).flatten(1).square().sum(1) if scores else model.encode(x)

    @torch.inference_mode()
    def in_chunks(size: int) -> Any:
        if size >= len(rows):
            return of(rows).cpu()
        return torch.cat([of(part) for part in rows.split(size)]).cpu()

    return {f"chunks of {size}": partial(in_chunks, size) for size in (256, 4096)}
