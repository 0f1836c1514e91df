"""Both steps against plain PyTorch."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from autoenc import reference
from conftest import ROOT, read_csv, sets
from safetensors.torch import load_file

PAPER = ROOT / "experiments/recipes/bourlard-2022.yaml"
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def both(autoenc, rows, settings, config=None, start=None):
    np.save("x.npy", rows)
    flags = sets(**settings)
    autoenc("fit x.npy --out m --force --config", config or "plain", *flags)
    assignments = [flag.removeprefix("--set=") for flag in flags]
    theirs = reference.fit(
        torch.from_numpy(rows), reference.read_settings(config, assignments), start
    )
    ours = load_file("m/weights.safetensors")
    assert ours.keys() == theirs.state.keys()
    return ours, theirs


def largest_difference(ours, theirs):
    return max(
        (ours[key] - value).abs().max().item() for key, value in theirs.state.items() if "." in key
    )


@pytest.mark.parametrize("seed", [0, 1, 2**32 + 12345])
@pytest.mark.parametrize(
    ("columns", "hidden", "dim"), [(784, [], 50), (13, [7], 1), (33, [100, 17], 40)]
)
def test_initial_weights_are_pytorchs_bits(autoenc, rng, seed, columns, hidden, dim):
    rows = rng.random((5, columns), "f4")
    settings = dict(seed=seed, model__dim=dim, model__hidden=hidden, train__epochs=0)
    ours, theirs = both(autoenc, rows, settings)
    assert all(torch.equal(ours[key], value) for key, value in theirs.state.items())


CASES = {
    "paper": {},
    "short last batch": dict(seed=1, train__batch_size=97, model__code_activation="linear"),
    "drawn validation": dict(seed=2, data__validation=0.15, model__hidden=[33], model__dim=7),
    "pca start": dict(model__init="pca-unscaled", model__dim=10),
    "adamw": dict(
        model__hidden=[64, 21], model__activation="gelu", model__output="sigmoid",
        train__optimizer="adamw", train__weight_decay=0.5, train__lr=1e-3,
        train__schedule="cosine", train__warmup=0.3,
    ),
    "sgd": dict(
        data__scale="shared", data__validation=0, model__hidden=[20], model__activation="tanh",
        train__optimizer="sgd", train__momentum=0.9, train__lr=1e-3, train__schedule="linear",
    ),
}  # fmt: skip


@pytest.mark.parametrize("engine", ["dense", "autograd"])
@pytest.mark.parametrize("case", CASES)
def test_two_epochs_follow_pytorch(autoenc, digits, engine, case):
    settings = dict(train__epochs=2, data__validation=500, train__engine=engine) | CASES[case]
    ours, theirs = both(autoenc, digits[:3000], settings, PAPER)
    assert largest_difference(ours, theirs) < 1e-4
    assert f'"engine": "{engine}"' in Path("m/metrics.json").read_text()
    for row, wanted in zip(read_csv("m/history.csv"), theirs.history, strict=True):
        for key in ("train_loss", "validation_error"):
            assert float(row[key] or "nan") == pytest.approx(wanted[key], rel=1e-4, nan_ok=True)


def test_early_stopping_keeps_the_epoch_that_pytorch_keeps(autoenc, rng):
    rows = rng.normal(size=(60, 30)).astype("f4")
    settings = dict(
        model__dim=3, model__hidden=[64], model__activation="tanh", data__validation=30,
        train__lr=0.003, train__epochs=200, train__patience=3,
    )  # fmt: skip
    ours, theirs = both(autoenc, rows, settings)
    assert len(read_csv("m/history.csv")) == len(theirs.history) < 200
    assert largest_difference(ours, theirs) < 1e-4


def test_the_script_repeats_a_default_fit_from_its_start(autoenc, digits, monkeypatch, capsys):
    np.save("x.npy", digits[:2500])
    autoenc(
        "fit x.npy --dim 5 --out m",
        *sets(train__steps=30, train__optimizer="sgd", train__lr=1e-4, verdict__fallback="false"),
    )
    autoenc("fit x.npy --config m/config.yaml --set train.epochs=0 --out start")
    run_script(monkeypatch, "x.npy --config m/config.yaml --start start --compare m --out r")
    differences = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(differences) == 12 and max(differences) < 1e-5
    assert float(read_csv("r/history.csv")[-1]["validation_error"]) == pytest.approx(
        float(read_csv("m/history.csv")[-1]["validation_error"]), rel=1e-5
    )


def run_script(monkeypatch, arguments):
    monkeypatch.setattr("sys.argv", ["reference", *arguments.split()])
    reference.main()


TABLES = {
    "no header": lambda frame: frame.to_csv("x.csv", index=False, header=False),
    "pandas' defaults": lambda frame: frame.set_axis(range(5), axis=1).to_csv("x.csv"),
    "semicolons": lambda frame: frame.to_csv("x.csv", index=False, sep=";"),
    "an id and a label": lambda frame: frame.assign(patient_id=frame.index * 7, label="a").to_csv(
        "x.csv", index=False
    ),
}


@pytest.mark.parametrize("table", TABLES)
def test_the_script_reads_a_csv_file_as_autoenc_does(autoenc, rng, monkeypatch, table):
    TABLES[table](pd.DataFrame(rng.normal(5, 2, (300, 5)), columns=list("abcde")))
    autoenc("fit x.csv --config plain --scale standard --dim 2 --out m")
    run_script(monkeypatch, "x.csv --config m/config.yaml --out r")
    ours = load_file("m/weights.safetensors")
    for key, theirs in load_file("r/weights.safetensors").items():
        assert (ours[key] - theirs).abs().max() < 1e-5


def test_with_no_model_the_script_takes_the_columns_from_the_settings(autoenc):
    Path("x.csv").write_text("id,a,note,b,class\n1,0.5,x,2,0\n2,1.5,y,4,1\n")
    with pytest.raises(SystemExit, match="column 3 has the cell 'x'"):
        reference.read_rows("x.csv")
    rows = reference.read_rows("x.csv", reference.read_settings(None, ["data.drop=[note]"]))
    assert rows.tolist() == [[0.5, 2], [1.5, 4]]


def test_the_script_ignores_settings_that_it_has_no_use_for(autoenc, rng, monkeypatch):
    np.save("x.npy", rng.random((50, 4), "f4"))
    data = {"group": "auto", "ordered": "auto", "na": [-999], "wild": "auto"}
    Path("c.yaml").write_text(yaml.safe_dump({"data": data, "model": {"shrinkage": "auto"}}))
    run_script(monkeypatch, "x.npy --dim 2 --config c.yaml --out with")
    run_script(monkeypatch, "x.npy --dim 2 --out without")
    weights = [Path(folder, "weights.safetensors").read_bytes() for folder in ("with", "without")]
    assert weights[0] == weights[1]


@pytest.mark.parametrize("engine", ["dense", "autograd"])
def test_muon_is_pytorchs(autoenc, digits, engine):
    x = torch.from_numpy(digits[:200, 300:400].copy())
    np.save("x.npy", x)
    flags = sets(
        train__optimizer="muon", train__lr=0.01, train__weight_decay=0.1, train__engine=engine
    )
    autoenc(
        "fit x.npy --config plain --dim 30 --out m",
        *flags,
        *sets(train__batch_size=200, train__epochs=5),
    )
    torch.manual_seed(0)
    network = reference.Network(100, reference.read_settings(None, ["model.dim=30"]))
    start = {key: value.clone() for key, value in network.state_dict().items()}
    weights, biases = ([it for it in network.parameters() if it.ndim == rank] for rank in (2, 1))
    optimizers = [
        torch.optim.Muon(weights, 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(biases, 0.01, weight_decay=0.1),
    ]
    for _ in range(5):
        network.zero_grad()
        network.loss(x).backward()
        for optimizer in optimizers:
            optimizer.step()
    # PyTorch's iteration rounds to bf16, and so does ours where the processor has it.
    tolerance = 0.08 if HAS_BF16 else 0.05
    for key, found in load_file("m/weights.safetensors").items():
        change = network.state_dict()[key] - start[key]
        assert (found - start[key] - change).norm() < tolerance * change.norm()


def test_every_kind_of_arithmetic_learns_the_same(autoenc, digits):
    np.save("x.npy", digits[:1000])

    def error(*flags, **env):
        line = "fit x.npy --config plain --dim 40 --set model.hidden=[99] --out m --force --json"
        return json.loads(autoenc(line, *flags, env=env).stdout)["error"]["train"]

    wanted = error("--set=train.engine=autograd")
    assert error() == pytest.approx(wanted, 1e-3) == error(AUTOENC_SIMD="avx2")
    for engine in ("dense", "autograd"):
        exact, rounded = (
            error(*sets(train__precision=it, train__engine=engine)) for it in ("f32", "bf16")
        )
        assert rounded != exact
        assert rounded == pytest.approx(wanted, 0.02)
    error("--set=train.precision=auto")
    assert f"precision: {'bf16' if HAS_BF16 else 'f32'}" in Path("m/config.yaml").read_text()
