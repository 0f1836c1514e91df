"""What a machine with no GPU can check of `cuda`. `make gpu` has the rest."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from autoenc import Autoencoder
from conftest import ROOT, curved

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@without_gpu
def test_the_command_refuses_cuda_before_any_work(autoenc, rng):
    np.save("x.npy", curved(rng, 200))
    autoenc.fails("fit x.npy --device cuda --out m", says="cuda")
    assert not Path("m").exists()
    autoenc("fit x.npy --method pca --dim 2 --out m")
    autoenc.fails("encode m x.npy --device cuda --out codes.npy", says="cuda")
    assert not Path("codes.npy").exists()
    assert np.array_equal(autoenc.array("encode m x.npy --device cpu"), np.load("m/codes.npy"))


@without_gpu
def test_the_estimator_refuses_cuda_and_still_works_on_the_cpu(rng):
    rows = curved(rng, 200)
    with pytest.raises(ValueError, match="cuda") as refusal:
        Autoencoder(2, device="cuda").fit(rows)
    assert "--" not in str(refusal.value)
    model = Autoencoder(2, method="pca").fit(rows)
    codes = model.transform(rows)
    with pytest.raises(ValueError, match="cuda"):
        model.set_params(device="cuda").transform(rows)
    assert np.array_equal(model.set_params(device="cpu").transform(rows), codes)


def test_an_unknown_device_is_refused(rng):
    with pytest.raises(ValueError, match='must be "cpu" or "cuda"'):
        Autoencoder(2, device="gpu").fit(curved(rng, 50))


def test_the_gpu_script_runs_with_the_cpu_standing_in():
    environment = os.environ | {"DEVICE": "cpu", "CELLS": "^gaps, "}
    command = [sys.executable, ROOT / "benches/gpu.py", "checks"]
    page = subprocess.check_output(command, env=environment, text=True)
    assert "| gaps, dense | ok | dense;" in page
    assert "| gaps, autograd | ok | autograd;" in page
