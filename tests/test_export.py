"""Every export in its real runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from conftest import assert_close, curved, python_model, sets


def images(rng, digits):
    np.save("x.npy", x := digits[:1000].reshape(-1, 28, 28))
    return "x.npy", x, sets(train__steps=20, verdict__folds=0, verdict__fallback="false")


def table(rng, digits):
    """Float64 with an offset, gaps, and two categories."""
    x = curved(rng, 1000, 4).astype("f8") * [1, 10, 100, 0.01] + [0, 0, 0, 1e6]
    x = np.insert(x, [1, 4], np.stack([np.arange(1000) % 3, np.arange(1000) % 5 == 4], 1), axis=1)
    x[2, 0] = x[998, 1] = np.nan
    frame = pd.DataFrame(x, columns=list("abcdef"))
    frame.assign(b=frame.b.map(dict(enumerate("uvw"))), f=frame.f.map({0: "no", 1: "yes"})).to_csv(
        "x.csv", index=False
    )
    return "x.csv", x, sets(train__steps=50, verdict__folds=0, verdict__fallback="false")


def plain(activation):
    def case(rng, digits):
        np.save("x.npy", x := 3 * curved(rng, 1000))
        return (
            "x.npy",
            x,
            [
                "--config=plain",
                *sets(
                    model__hidden=[9],
                    model__activation=activation,
                    model__code_activation=activation,
                ),
            ],
        )

    return case


def pca(rng, digits):
    return (*table(rng, digits)[:2], ["--method=pca"])


CASES = {"images": images, "table": table, "pca": pca} | {
    name: plain(name)
    for name in ("linear", "sigmoid", "tanh", "relu", "leaky_relu", "elu", "silu", "gelu")
}


@pytest.mark.parametrize("case", CASES)
def test_exports_reproduce_codes_and_rows(autoenc, rng, digits, case):
    source, x, flags = CASES[case](rng, digits)
    autoenc(f"fit {source} --dim 3 --out m", *flags)
    codes, rows = np.load("m/codes.npy"), autoenc.array("decode m m/codes.npy")
    for kind, path in {"torchscript": "s.pt", "state-dict": "d.pt", "onnx": "onnx"}.items():
        autoenc(f"export m --format {kind} --out {path}")
    assert Path("s.pt").read_bytes() == Path("m/model.pt").read_bytes()
    from_state = type(python_model("m"))()
    from_state.load_state_dict(torch.load("d.pt", weights_only=True))
    encoder, decoder = (
        onnxruntime.InferenceSession(f"onnx/{half}.onnx") for half in ("encoder", "decoder")
    )
    for half in ("encoder", "decoder"):
        onnx.checker.check_model(f"onnx/{half}.onnx", full_check=True)

    def check_rows(found):
        # Each column at its own scale, so that a large one does not hide the others.
        found = np.asarray(found)
        assert (found.dtype, found.shape[1:]) == (rows.dtype, rows.shape[1:])
        spread = np.ptp(x.reshape(1000, -1)[3:998], axis=0).clip(
            min=1e-2 if case != "images" else 1
        )
        assert (np.abs(found - rows[: len(found)]).reshape(len(found), -1) <= 1e-5 * spread).all()

    for size in (1, 3, 1000):
        batch, flat, limit = x[:size], x[:size].reshape(size, -1), 1e-5 * np.abs(codes).max()
        assert np.abs(encoder.run(None, {"rows": flat})[0] - codes[:size]).max() <= limit
        check_rows(decoder.run(None, {"codes": codes[:size]})[0])
        for model in (torch.jit.load("s.pt"), python_model("m"), from_state):
            with torch.no_grad():
                for given in map(torch.from_numpy, (batch, flat)):
                    assert np.abs(model.encode(given).numpy() - codes[:size]).max() <= limit
                    assert model(given).shape == given.shape
                check_rows(model.decode(torch.from_numpy(codes[:size])))


def test_torchscript_has_real_parameters(autoenc, rng):
    np.save("x.npy", x := curved(rng, 50))
    autoenc("fit x.npy --config plain --dim 2 --set model.hidden=[5] --out m")
    model = torch.jit.load("m/model.pt")
    names = [
        f"{half}.{at}.{name}"
        for half in ("encoder", "decoder")
        for at in (0, 2)
        for name in ("weight", "bias")
    ]
    assert (
        [name for name, _ in model.named_parameters()]
        == names
        == list(python_model("m").state_dict())
    )
    model(torch.from_numpy(x)).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    model.save("again.pt")
    assert_close(torch.jit.load("again.pt").encode(torch.from_numpy(x)), np.load("m/codes.npy"))


def test_an_export_replaces_no_other_file(autoenc, rng):
    np.save("x.npy", curved(rng, 50))
    autoenc("fit x.npy --method pca --out m")
    Path("mine.pt").write_text("mine")
    autoenc.fails("export m --format state-dict --out mine.pt", says="--force")
    autoenc("export m --format onnx --out net.onnx")
    assert Path("net.decoder.onnx").exists() and Path("mine.pt").read_text() == "mine"
