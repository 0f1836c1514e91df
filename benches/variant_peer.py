"""Trains a model of ours in PyTorch under the same objective, and prints each epoch's seconds.

    variant_peer.py DATA MODEL THREADS

It has indexed batches of rows that are scaled beforehand, fused AdamW, channels last, and flushed
denormals, and it reads no loss back.
"""

import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import yaml
from torch import Tensor, nn

data, folder, threads = sys.argv[1:]
torch.set_flush_denormal(True)
torch.set_num_threads(int(threads))
settings = yaml.safe_load(Path(folder, "config.yaml").read_text())
goal, architecture = settings["objective"], settings["model"]["architecture"]
model: Any = runpy.run_path(f"{folder}/model.py")["load"]().train()
rows = torch.from_numpy(np.load(data)).flatten(1)
if hasattr(model, "shift"):
    rows = (rows - model.shift) / model.scale
if architecture == "convolutional":
    model.to(memory_format=torch.channels_last)
shape = {"dense": [784], "convolutional": [1, 28, 28], "lstm": [28, 28]}[architecture]
encoder = model.encoder[:-1] if goal["latent"] == "variational" else model.encoder
decoder = model.decoder[:-1] if goal["loss"] == "cross-entropy" else model.decoder
critic = nn.Sequential(
    nn.Linear(settings["model"]["dim"], 128),
    nn.ReLU(),
    nn.Linear(128, 128),
    nn.ReLU(),
    nn.Linear(128, 1),
)
optimizer, critic_optimizer = (
    torch.optim.AdamW(it.parameters(), 1e-4, fused=True) for it in (model, critic)
)


def objective(x: Tensor) -> tuple[Tensor, Tensor]:
    seen = x + torch.randn_like(x) if goal["noise"] == "gaussian" else x
    codes, terms = encoder(seen.view(-1, *shape)), []
    if goal["l1"]:
        terms.append(goal["l1"] * codes.abs().sum())
    if goal["kl"]:
        mean = codes.mean(0)
        terms.append(
            len(x) * F.binary_cross_entropy(mean, torch.full_like(mean, 0.05), reduction="sum")
        )
    if goal["contraction"]:
        terms.append(((codes * (1 - codes)).square() * encoder[0].weight.square().sum(1)).sum())
    if goal["latent"] == "adversarial":
        terms.append(-F.logsigmoid(critic(codes)).sum())
    if goal["latent"] == "variational":
        mean, log_variance = codes.chunk(2, 1)
        terms.append(0.5 * (mean.square() + log_variance.expm1() - log_variance).sum())
        codes = mean + (0.5 * log_variance).exp() * torch.randn_like(mean)
    output = decoder(codes).flatten(1)
    if hasattr(model, "low"):
        output = output.detach().clamp(model.low, model.high) + (output - output.detach())
    if goal["loss"] == "cross-entropy":
        loss = F.binary_cross_entropy_with_logits(output, x, reduction="sum")
    elif goal["loss"] == "correntropy":
        loss = -8 * (F.mse_loss(output, x, reduction="none") / -8).expm1().sum()
    else:
        loss = F.mse_loss(output, x, reduction="sum")
    return sum(terms, loss) / len(x), codes


seconds = []
for _ in range(settings["train"]["epochs"]):
    start = time.perf_counter()
    for batch in torch.randperm(len(rows)).split(settings["train"]["batch_size"]):
        optimizer.zero_grad()
        total, codes = objective(rows.index_select(0, batch))
        total.backward()
        optimizer.step()
        if goal["latent"] == "adversarial":
            critic_optimizer.zero_grad()
            real, fake = critic(torch.cat([torch.randn_like(codes), codes.detach()])).chunk(2)
            (-F.logsigmoid(torch.cat([real, -fake])).mean()).backward()
            critic_optimizer.step()
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
