"""The command and Python share one fit, and each words its messages in its own terms."""

import json
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from autoenc import Autoencoder, _native, intrinsic_dimension, load
from conftest import ROOT, curved
from test_layers import Crate

FLAG = re.compile(r"(?<![\w-])--[a-z]|<[a-z_.]+[=>]")
BRIEF = {"train.steps": 5}


@pytest.fixture
def rows(autoenc, rng):
    np.save("x.npy", curved(rng, 120))
    return np.load("x.npy")


@pytest.mark.parametrize(
    ("key", "value"), [("model.hidden", [9]), ("model.tied", True), ("data.scale", "minmax")]
)
def test_a_change_of_layers_beside_from_is_refused_by_every_way_in(autoenc, rows, key, value):
    autoenc("fit x.npy --dim 2 --config network --set train.steps=5 --out m")
    section, name = key.split(".")
    Path("layers.yaml").write_text(yaml.dump({section: {name: value}}))
    Path("both.yaml").write_text(yaml.dump({section: {name: value}, "from": "m"}))
    says = ["--from keeps the model's layers and scaling", name]
    for way in (
        ["--from=m", f"--set={key}={json.dumps(value)}"],
        ["--from=m", f"--set={section}={json.dumps({name: value})}"],
        ["--from=m", "--config=layers.yaml"],
        ["--config=both.yaml"],
    ):
        autoenc.fails("fit x.npy --out n", *way, status=2, says=says)
    for model in (
        Autoencoder(settings={"from": "m", key: value}),
        Autoencoder(config="both.yaml"),
        load("m").set_params(warm_start=True, settings={key: value}),
        load("m").set_params(warm_start=True, settings=None, config="layers.yaml"),
    ):
        with pytest.raises(ValueError, match=f"warm_start keeps the model's layers.*{key}"):
            model.fit(rows)
    with pytest.raises(ValueError, match="keeps the model's layers"):
        load("m").set_params(settings={key: value}).partial_fit(rows)


def test_the_settings_that_made_a_model_may_be_repeated_beside_it(autoenc, rows, rng):
    own = {"model.hidden": [9], "data.scale": "standard"} | BRIEF
    Path("own.yaml").write_text(yaml.dump({"base": "network"} | own))
    autoenc("fit x.npy --dim 2 --config own.yaml --out m")
    for number, config in enumerate(["own.yaml", "m/config.yaml", "denoising"]):
        assert autoenc.json(f"fit x.npy --from m --config {config} --out n{number}")["continued"]
    assert load("m").set_params(warm_start=True).fit(rows).metrics_["continued"]

    noise = rng.normal(size=(120, 8))
    kept_pca = Autoencoder(2, settings=own, warm_start=True).fit(noise)
    assert kept_pca.method_ == "pca"
    assert kept_pca.fit(noise).metrics_["continued"]
    stream = Autoencoder(2, settings=own).partial_fit(rows).partial_fit(rows)
    before = stream.transform(rows)
    stream = pickle.loads(pickle.dumps(stream)).partial_fit(rows)
    assert not np.array_equal(stream.transform(rows), before)


@pytest.mark.parametrize("first", ["--config network", "--method pca --scale none"])
def test_the_stored_settings_of_a_continued_run_repeat_it(autoenc, rows, first):
    autoenc(f"fit x.npy --dim 2 {first} --set train.steps=5 --out m")
    autoenc("fit x.npy --from m --set train.steps=5 --out more")
    autoenc("fit x.npy --config more/config.yaml --out again")
    assert np.array_equal(np.load("again/codes.npy"), np.load("more/codes.npy"))


def test_stored_settings_that_were_edited_cannot_change_the_layers(autoenc, rows):
    autoenc("fit x.npy --dim 2 --config network --set train.steps=5 --out m")
    autoenc("fit x.npy --from m --set train.steps=5 --out more")
    stored = Path("more/config.yaml").read_text()
    Path("edited.yaml").write_text(stored.replace("activation: silu", "activation: tanh"))
    autoenc.fails("fit x.npy --config edited.yaml --out n", status=2, says="model.activation")


@pytest.mark.parametrize(
    ("flags", "parameters", "command_says", "python_says"),
    [
        ("--dim 99", {"n_components": 99}, "--config overcomplete", 'config="overcomplete"'),
        (
            "--config binary --scale none",
            {"config": "binary", "settings": {"data.scale": "none"}},
            "give --scale minmax",
            'give settings={"data.scale": "minmax"}',
        ),
        (
            "--set objective.shift=0.5",
            {"settings": {"objective.shift": 0.5}},
            "give --set objective.shift=0",
            'give settings={"objective.shift": 0}',
        ),
        (
            "--group ward",
            {"settings": {"data.group": "ward"}},
            '--group: no column "ward"',
            'settings["data.group"]: no column "ward"',
        ),
        ("--method lda", {"method": "lda"}, "or --labels FILE", "or y"),
    ],
)
def test_an_error_names_a_flag_or_a_parameter(
    autoenc, rows, flags, parameters, command_says, python_says
):
    assert command_says in autoenc.call(f"fit x.npy {flags} --out m").stderr
    with pytest.raises(ValueError, match=re.escape(python_says)) as raised:
        Autoencoder(**parameters).fit(rows)
    assert not FLAG.search(str(raised.value))


def test_a_fitted_estimators_errors_name_parameters(rows):
    model = Autoencoder(2, config="network", settings=BRIEF, warm_start=True).fit(rows)
    model.save("m")
    for call, says in [
        (lambda: model.save("m"), "give force=True"),
        (lambda: model.sample(1), 'config="variational"'),
        (lambda: model.transform(rows * np.nan), 'settings={"data.missing": "fill"}'),
        (lambda: model.set_params(n_components=3).fit(rows), "leave out n_components"),
    ]:
        with pytest.raises(ValueError, match=re.escape(says)):
            call()


def test_a_warning_names_a_flag_or_a_parameter(autoenc, rows):
    rows[::10, 1] = -999
    np.save("x.npy", rows)
    assert "--na none keeps it" in autoenc("fit x.npy --method pca --out m").stderr
    with pytest.warns(UserWarning, match=re.escape('settings={"data.na": "none"} keeps it')):
        Autoencoder(method="pca").fit(rows)


def test_a_users_text_in_a_message_is_not_reworded(autoenc, rows):
    pd.DataFrame(rows).add_prefix("x").to_csv("x.csv", index=False)
    autoenc.fails("fit x.csv --drop <out> --out m", status=2, says='--drop: no column "<out>"')


def test_the_warnings_of_a_grids_threads_reach_python(rows):
    Path("grid.yaml").write_text(
        "data: {train: x.npy, test: x.npy}\n"
        "cases: {map: {method: lle}, refused: {method: pca, model: {dim: 99}}}"
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name in _native.runs("grid.yaml", []):
            _native.run("grid.yaml", "out", [], name, 1)
    said = "\n".join(str(warning.message) for warning in caught)
    assert "no error to report on the test rows" in said and "holds its 120 training rows" in said
    assert "refused/seed-0 failed" in said and not FLAG.search(said)
    failure = json.loads(_native.run("grid.yaml", "out", [], None, 1))[1]["failure"]
    assert failure.endswith('config="overcomplete"')
    assert "--config overcomplete" in Path("out/results.csv").read_text()


def test_a_measure_warns_of_a_column_that_it_leaves_out(rows):
    frame = pd.DataFrame(rows).add_prefix("x").assign(row=range(len(rows)))
    with pytest.warns(UserWarning, match='left out "row".*"data.keep"'):
        intrinsic_dimension(frame)


@pytest.mark.parametrize("method", ["autoencoder", "pca", "lda", "lle", "isomap"])
def test_a_model_is_of_the_method_that_made_it(autoenc, rows, method):
    model = Autoencoder(2, method=method, config="plain")
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows, np.arange(len(rows)) % 3).save("m")
    assert model.method_ == load("m").method_ == autoenc.json("inspect m")["method"] == method


def test_no_message_of_the_library_spells_a_flag():
    """A flag may stand only in a note's last argument, which says how the command overrides it."""
    # Python has no `import`, and the summary is what the command prints.
    exempt = ("cli", "exchange::import", "report::summary", "util::wording")
    # These are options for NVRTC, and no messages.
    exempt += ("kernels::cuda::compiler",)
    found = []
    for module, text in Crate(ROOT / "src").code.items():
        name = "::".join(module)
        if name.startswith(exempt):
            continue
        for literal in re.findall(r'"((?:[^"\\\n]|\\.)*)"', text):
            is_only_flags = re.fullmatch(r"(--[a-z]+ [^ ]+(, )?)+", literal)
            if re.search(r"(?<![\w-])--[a-z]", literal) and not is_only_flags:
                found.append(f"{name}: {literal}")
        # The log does not reach Python.
        if "tracing::warn!" in text and module[0] != "exchange" and name != "util::workers":
            found.append(f"{name}: tracing::warn!")
    assert found == []


def test_every_key_that_a_message_names_is_a_setting(autoenc, rows):
    autoenc("fit x.npy --method pca --out m")
    settings = yaml.safe_load(Path("m/config.yaml").read_text())
    source = "".join(Crate(ROOT / "src").code.values())
    named = set(re.findall(r"<([a-z]+)\.([a-z_]+)[=>]", source))
    assert len(named) > 15
    assert {(section, key) for section, key in named if key not in settings[section]} == set()
