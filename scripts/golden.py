"""Pins what a build does, so that a change that should alter nothing can be shown not to.

    python scripts/golden.py record BEFORE --binary OLD/autoenc --package OLD/python
    python scripts/golden.py record AFTER
    python scripts/golden.py compare BEFORE AFTER

`record` runs a spread of recipes, methods and commands, and the estimator, and keeps every file,
message and exit status. `compare` holds two such folders equal to the byte, but for timings.
Both must come from one machine, since rounding depends on the processor.
"""

import argparse
import csv
import difflib
import io
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
BRIEF = "--set train.steps=30"
DENSE_RECIPES = [
    "plain",
    "network",
    "deep",
    "expansion",
    "sparse-l1",
    "sparse-kl",
    "contractive",
    "denoising",
    "variational",
    "adversarial",
    "robust",
]
GRID = """\
base: network
data: {train: table.csv}
model: {dim: 2}
train: {steps: 20}
probe: {hidden: [], epochs: 2}
seeds: [0, 1]
cases:
  network: {paper: {error: 1.5}}
  rows: {reduce: false}
  refused: {model: {init: pca, activation: quadratic}}
grid: {train.lr: [0.001, 0.01]}
"""

# Each line may use the folders that earlier ones wrote.
COMMANDS = [
    "fit curve.npy --dim 2 --out curve --set train.steps=300",
    f"fit noise.npy --out noise {BRIEF} --json",
    f"fit table.csv --out table {BRIEF}",
    f"fit dirty.csv --dim 2 --out dirty {BRIEF}",
    f"fit dirty.csv --dim 2 --out dirty-refuse --missing refuse --na none {BRIEF}",
    f"fit table.csv --dim 2 --group site --out grouped {BRIEF}",
    f"fit series.csv --dim 3 --window 8 --out series {BRIEF}",
    f"fit series.csv --dim 2 --ordered true --out ordered {BRIEF}",
    f"fit long.npy --dim 2 --test curve.npy --out long {BRIEF}",
    "fit tiny.npy --dim 1 --out tiny",
    f"fit images.npy --dim 4 --out images {BRIEF} --set verdict.folds=0",
    *(
        f"fit curve.npy --dim 2 --config {recipe} --out {recipe} --set train.epochs=2"
        for recipe in DENSE_RECIPES
    ),
    "fit images.npy --config bourlard-2022 --dim 3 --set data.validation=10 --out paper",
    "fit images.npy --config map --out map --set train.epochs=1",
    f"fit curve.npy --config overcomplete --out overcomplete {BRIEF}",
    f"fit curve.npy --config dictionary --out dictionary {BRIEF}",
    f"fit images.npy --dim 3 --config binary+variational --out binary {BRIEF}",
    "fit images.npy --dim 3 --config convolutional+denoising --out conv --set train.steps=4",
    "fit series.csv --dim 2 --config lstm --window 6 --out lstm --set train.steps=4",
    f"fit curve.npy --dim 2 --config deep --set model.init=greedy --out greedy {BRIEF}",
    f"fit curve.npy --dim 2 --config network --set train.optimizer=muon --out muon {BRIEF}",
    f"fit curve.npy --dim 2 --config network --set train.engine=autograd --out autograd {BRIEF}",
    "fit curve.npy --dim 2 --config plain --set data.validation=0.2 --test noise.npy --out tested",
    "fit curve.npy --dim 2 --config plain --set train.optimizer=sgd --set train.lr=99 --out lost",
    "fit table.csv --method pca --dim 3 --out pca --set report=false",
    "fit table.csv --method lda --test table.csv --out lda",
    "fit dirty.csv --method lle --out lle",
    "fit copies.npy --method isomap --test curve.npy --set model.landmarks=40 --out isomap",
    "fit curve.npy --method isomap --out isomap-all --json",
    "fit text.txt --config skip-gram --dim 4 --set train.epochs=2 --out skip-gram",
    "fit text.txt --config cbow --dim 4 --set train.epochs=2 --window 2 --out cbow --json",
    f"fit long.npy --from denoising --test curve.npy --out continued {BRIEF}",
    "fit long.npy --config continued/config.yaml --test curve.npy --out repeated",
    f"fit noise.npy --from noise --out continued-pca {BRIEF}",
    "fit noise.npy --config continued-pca/config.yaml --out repeated-pca",
    "fit curve.npy --dim 2 --out curve --set train.steps=300 --resume",
    *(f"inspect {model}" for model in ["table", "conv", "variational", "lle", "skip-gram"]),
    "inspect series --json",
    "encode table table.csv --out codes.csv",
    "decode table codes.csv --out decoded.csv",
    "reconstruct dirty dirty.csv --out filled.csv",
    "reconstruct series series.csv --out smooth.csv",
    "score dirty dirty.csv --out scores.csv",
    "score table odd.csv --out odd-scores.csv",
    "score curve noise.npy --false-alarm 0.001 --out scores.npy --json",
    "score continued-pca noise.npy --out unflagged.npy",
    "encode isomap noise.npy --out placed.npy",
    "encode skip-gram text.txt --out words.npy",
    "decode skip-gram skip-gram/codes.npy --out words.csv",
    "sample variational --count 5 --out drawn.npy",
    "sample contractive --count 5 --out typical.npy",
    "sample contractive --count 5 --near curve.npy --out near.npy",
    "probe table table.csv --set probe.hidden=[8] --set probe.epochs=3 --fine-tune",
    "probe lda table.csv --set probe.hidden=[] --json",
    f"compare table.csv --dim 1,2 --out compared {BRIEF} --set probe.hidden=[]",
    f"compare dirty.csv --dim 2 --methods pca,lle,lda --test dirty.csv --out few {BRIEF} --json",
    "dim dirty.csv --out l-curve.svg",
    "dim copies.npy --json",
    "run grid.yaml --list",
    "run grid.yaml --out grid",
    "run grid.yaml --out grid --collect --json",
    "export table --format onnx --out onnx",
    "export plain --format state-dict --out plain.pt",
    "export table --format shareable --out shared",
    "import plain.pt --config plain/config.yaml --out imported",
    "import skip-gram/vectors.txt --out imported-words",
    f"fit curve.npy --from imported --out adopted {BRIEF}",
    "fit curve.npy --config adopted/config.yaml --out adopted-again",
    # Refusals.
    "fit curve.npy --dim 99 --out no",
    "fit curve.npy --out curve",
    "fit curve.npy --set trian.lr=1 --out no",
    "fit curve.npy --set train.momentum=0.5 --out no",
    "fit curve.npy --from curve --dim 3 --out no",
    "fit curve.npy --from lle --out no",
    "fit curve.npy --config binary --scale none --out no",
    "fit curve.npy --method lda --out no",
    "fit table.csv --drop absent --out no",
    "fit table.csv --window 4 --out no",
    "fit table.csv --config convolutional --out no",
    "score imported curve.npy --out no.npy",
    "sample pca --count 1 --out no.npy",
    "decode lle codes.csv --out no.npy",
]


def write_data() -> None:
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(2, 6))

    def curved(rows: int) -> Any:
        surface = np.sin(rng.uniform(-2, 2, (rows, 2)) @ mixing + 1)
        return (surface + 0.02 * rng.normal(size=(rows, 6))).astype("f4")

    np.save("curve.npy", curved(240))
    np.save("long.npy", curved(2400))
    np.save("tiny.npy", curved(6))
    np.save("copies.npy", np.tile(curved(80), (3, 1)))
    np.save("noise.npy", rng.normal(size=(150, 6)))
    blurred = rng.normal(size=(60, 16, 16)).cumsum(1).cumsum(2)
    np.save("images.npy", (blurred / 8).clip(0, 1).astype("f4"))

    table = pd.DataFrame(curved(160) * [1, 10, 100, 1, 1, 1]).add_prefix("x").round(3)
    table.insert(0, "id", [f"row-{row}" for row in range(160)])
    table["site"] = rng.choice(list("abcdefgh"), 160)
    table["label"] = np.digitize(table["x0"], [0, 0.7])
    table.loc[::17, "x3"] = np.nan
    table["constant"] = 5
    table.to_csv("table.csv", index=False)
    table.loc[::9, "site"] = "new"
    table.loc[::11, "constant"] = 6
    table.loc[::4, "x1"] *= -3
    table.to_csv("odd.csv", index=False)

    dirty = pd.DataFrame(curved(200)).add_prefix("x").round(3)
    dirty.loc[::25, "x1"] = -999
    dirty.loc[7, "x4"] = 5e4
    dirty.to_csv("dirty.csv", index=False)

    waves = np.sin(np.arange(600)[:, None] * [0.3, 0.71, 1.1]) + 0.1 * rng.normal(size=(600, 3))
    pd.DataFrame(waves).add_prefix("s").round(4).to_csv("series.csv", index=False)
    words = [f"word{number}" for number in range(30)]
    Path("text.txt").write_text("".join(" ".join(rng.choice(words, 8)) + "\n" for _ in range(60)))
    Path("grid.yaml").write_text(GRID)


def run_commands(binary: Path) -> None:
    Path("said").mkdir()
    for number, line in enumerate(COMMANDS):
        command = [str(binary), *shlex.split(line), "--threads=1"]
        done = subprocess.run(command, capture_output=True, text=True)
        said = f"$ {line}\n{done.stdout}\nstandard error:\n{done.stderr}status {done.returncode}\n"
        Path(f"said/{number:03}.txt").write_text(said)


def run_estimators() -> None:
    """Runs in a process of its own, which imports the package that is being pinned."""
    from autoenc import Autoencoder, intrinsic_dimension, load, trustworthiness

    warnings.simplefilter("ignore")
    curve = np.load("curve.npy")
    table = pd.read_csv("table.csv")
    dirty = pd.read_csv("dirty.csv")
    sentences = Path("text.txt").read_text().splitlines()

    def estimator(config: str = "auto", **parameters: Any) -> Autoencoder:
        settings = {"train.epochs": 2}
        return Autoencoder(2, config=config, settings=settings, n_jobs=1, **parameters)

    def keep(name: str, model: Autoencoder, rows: Any) -> None:
        model.save(f"python/{name}")
        np.save(f"python/{name}.npy", model.transform(rows))
        shown = ["verdict_", "metrics_", "history_", "method_", "offset_", "n_features_in_"]
        attributes = {attribute: getattr(model, attribute) for attribute in shown}
        Path(f"python/{name}.json").write_text(json.dumps(attributes, indent=1))

    Path("python").mkdir()
    fitted = estimator().fit(table)
    keep("table", fitted, table)
    keep("pickled", pickle.loads(pickle.dumps(fitted)), table)
    keep("loaded", load("python/table"), table)
    keep("loaded-words", load("skip-gram"), sentences)
    keep("groups", estimator().fit(curve, groups=np.arange(240) // 4), curve)
    keep("warm", estimator("denoising", warm_start=True).fit(curve).fit(curve[:100]), curve)
    keep("online", estimator().partial_fit(curve).partial_fit(curve).partial_fit(curve), curve)
    keep("online-dirty", estimator().partial_fit(dirty).partial_fit(dirty), dirty)
    keep("variational", estimator("variational").fit(curve), curve)
    keep("lda", estimator(method="lda").fit(curve, np.arange(240) % 3), curve)
    keep("lle", estimator(method="lle").fit(curve), curve)
    keep("words", estimator("cbow").fit(sentences), sentences)
    fitted.save("python/shared", shareable=True)
    codes = estimator().fit_transform(dirty)
    np.save("python/codes.npy", codes)
    np.save("python/scores.npy", fitted.score_samples(table))
    measures = [intrinsic_dimension(curve), trustworthiness(curve[:200], codes)]
    Path("python/measures.json").write_text(json.dumps(measures, indent=1))


def record(folder: Path, binary: Path, package: Path) -> None:
    environment = os.environ | {"PYTHONPATH": str(package.resolve())}
    binary = binary.resolve()
    script = Path(__file__).resolve()
    if (folder / "said").is_dir():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_data()
    run_commands(binary)
    subprocess.run([sys.executable, script, "estimators"], env=environment, check=True)


def without_seconds_column(text: str) -> str:
    rows = list(csv.reader(io.StringIO(text)))
    if not rows or "seconds" not in rows[0]:
        return text
    column = rows[0].index("seconds")
    return "\n".join(repr(row[:column] + row[column + 1 :]) for row in rows)


def without_timings(path: Path) -> bytes:
    if path.suffix not in (".csv", ".json", ".txt", ".html"):
        return path.read_bytes()
    text = path.read_text()
    if path.suffix == ".csv":
        return without_seconds_column(text).encode()
    text = re.sub(r'("seconds": |finished in )[\d.e-]+', r"\1", text)
    # In a table that has them, the seconds are the last column.
    if ">seconds</th>" in text:
        text = re.sub(r">[\d.]+</td></tr>", "></td></tr>", text)
    if "  seconds\n" in text:
        text = re.sub(r"(?m)  \d+\.\d\d?$", "", text)
    return text.encode()


def differences(before: Path, after: Path) -> list[str]:
    def names(folder: Path) -> set[Path]:
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}

    found = [f"{name} is in only one folder" for name in sorted(names(before) ^ names(after))]
    for name in sorted(names(before) & names(after)):
        old = without_timings(before / name)
        new = without_timings(after / name)
        if old != new:
            lines = [text.decode(errors="replace").splitlines() for text in (old, new)]
            changes = list(difflib.unified_diff(lines[0], lines[1], n=0, lineterm=""))
            found.append(f"{name} differs" + "".join(f"\n  {it[:200]!r}" for it in changes[2:8]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="write a build's outputs")
    recording.add_argument("folder", type=Path, help="a new folder, or an earlier recording")
    recording.add_argument("--binary", type=Path, default=ROOT / "target/release/autoenc")
    recording.add_argument("--package", type=Path, default=ROOT / "python")
    comparing = commands.add_parser("compare", help="compare two recordings")
    comparing.add_argument("folders", type=Path, nargs=2)
    commands.add_parser("estimators")
    arguments = parser.parse_args()
    if arguments.command == "record":
        record(arguments.folder, arguments.binary, arguments.package)
    elif arguments.command == "estimators":
        run_estimators()
    else:
        for folder in arguments.folders:
            if not (folder / "python/measures.json").exists():
                sys.exit(f"error: {folder} is no complete recording")
        found = differences(*arguments.folders)
        print("\n".join(found) or "The outputs are the same, but for timings.")
        sys.exit(1 if found else 0)


if __name__ == "__main__":
    main()
