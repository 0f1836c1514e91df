"""The shape of the source: which module may import which, and what a layer may know."""

import graphlib
import re

import pytest
from conftest import ROOT

SOURCE = ROOT / "src"
# Each folder may import only from those before it.
LAYERS = [
    "kernels",
    "util",
    "data",
    "nn",
    "train",
    "methods",
    "model",
    "eval",
    "exchange",
    "config",
    "fit",
    "study",
    "report",
    "cli",
]


def code(path):
    """Without comments, and without the unit tests, which may import anything."""
    text = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", path.read_text())[0]
    return "" if path.name == "tests.rs" else re.sub(r"(?m)^\s*//.*$", "", text)


def module_of(path, source):
    parts = path.relative_to(source).with_suffix("").parts
    return parts[:-1] if parts[-1] == "mod" else parts


def expanded(tree):
    """`a::{b, c::{d, e}}` is `a::b`, `a::c::d` and `a::c::e`."""
    tree = re.sub(r"\s+", "", re.sub(r" as \w+", "", tree))
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = ",".join(group[1] + item for item in group[2].split(",") if item)
        tree = tree[: group.start()] + items + tree[group.end() :]
    return [tuple(path.removesuffix("::self").split("::")) for path in tree.split(",")]


class Crate:
    def __init__(self, source):
        files = [path for path in source.rglob("*.rs") if path.parent != source]
        self.code = {module_of(path, source): code(path) for path in files}

    def absolute(self, module, path):
        """`None` for a path into another crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            return self.absolute(module[:-1], path[1:]) or module[:-1] + path[1:]
        return module + path if (*module, path[0]) in self.code else None

    def defining_module(self, path):
        """Follows `pub use`, so that an item counts for the file that defines it."""
        module = next(path[:end] for end in range(len(path), -1, -1) if path[:end] in self.code)
        for tree in re.findall(r"(?m)^pub(?:\(.*?\))? use ([^;]+);", self.code[module]):
            for exported in expanded(tree):
                is_it = exported[-1:] == path[len(module) : len(module) + 1]
                if is_it and (target := self.absolute(module, exported)):
                    return self.defining_module(target)
        return module

    def imports(self, module):
        """The modules whose items `module` uses. Passing one on, by `pub use`, is no use."""
        text = re.sub(r"(?m)^pub(?:\(.*?\))? use [^;]+;", "", self.code[module])
        trees = re.findall(r"(?m)^\s*use ([^;]+);", text)
        text = re.sub(r"(?m)^\s*use [^;]+;|pub\(in [\w:]+\)", "", text)
        trees += re.findall(r"\b(?:crate|super)(?:::\w+)+", text)
        paths = (self.absolute(module, path) for tree in trees for path in expanded(tree))
        return {self.defining_module(path) for path in paths if path} - {module}

    def upward_imports(self):
        return sorted(
            f"{'::'.join(module)} imports {'::'.join(imported)}"
            for module in self.code
            for imported in self.imports(module)
            if LAYERS.index(imported[0]) > LAYERS.index(module[0])
        )

    def cycle(self, folder):
        """Files of `folder` that import each other in a ring, if any do."""
        graph = {module: self.imports(module) for module in self.code if module[0] == folder}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            return ["::".join(module) for module in error.args[1]]
        return None


@pytest.fixture(scope="module")
def crate():
    return Crate(SOURCE)


def test_every_module_is_in_a_layer():
    assert {path.name for path in SOURCE.iterdir()} == {*LAYERS, "lib.rs", "main.rs"}


def test_no_folder_imports_from_a_later_one(crate):
    assert crate.upward_imports() == []


@pytest.mark.parametrize("folder", LAYERS)
def test_no_files_import_each_other(crate, folder):
    assert crate.cycle(folder) is None


def test_an_upward_import_and_a_cycle_are_found(tmp_path):
    files = {
        "data/mod.rs": "mod rows;\nmod split;\npub use rows::Rows;\npub use split::Split;",
        "data/rows.rs": "use super::{Split};\nfn f() { crate::fit::run() }",
        "data/split.rs": "use crate::data::{Rows, self};\n// crate::fit::run",
        "fit/mod.rs": "use crate::data::Rows;",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    crate = Crate(tmp_path)
    assert crate.upward_imports() == ["data::rows imports fit"]
    assert set(crate.cycle("data")) == {"data::rows", "data::split"}
    assert crate.cycle("fit") is None


def test_nothing_that_trains_can_name_a_setting_that_may_be_auto(crate):
    """Only the files that declare the settings, or turn them into a `*Spec`, know their types."""
    requested = r"\bAuto\b|\b(Train|Objective|Model|Word)?Settings\b"
    knowing = {
        "::".join(module)
        for module, text in crate.code.items()
        if module[0] in ("nn", "train", "methods")
        and re.search(requested, re.sub(r"(?m)^pub use [^;]+;", "", text))
    }
    assert knowing == {
        "nn::settings",
        "nn::architecture",
        "nn::objective::settings",
        "nn::objective::spec",
        "train::settings",
        "train::spec",
    }


def test_every_type_that_leaves_its_file_says_what_it_is():
    """In `args.rs`, a comment would become the command's help."""
    undocumented = r"\n\n(?:#\[.*\n)*pub\S* (?:struct|enum|trait) (\w+)"
    files = [path for path in SOURCE.rglob("*.rs") if path != SOURCE / "cli/args.rs"]
    assert [name for path in files for name in re.findall(undocumented, path.read_text())] == []
    assert re.findall(undocumented, "\n\n#[derive(Clone)]\npub(crate) struct Rows;") == ["Rows"]


def test_the_guide_names_files_and_types_that_exist(crate):
    guide = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`([\w/]+(?:\.rs|\.py|\.md|/))`", guide)
    assert len(paths) > 50
    missing = {it for it in paths if not (SOURCE / it).exists() and not (ROOT / it).exists()}
    # That one is in a model's folder.
    assert missing == {"model.py"}
    glossary = guide.split("| Type | Is |")[1].split("\n\n")[0]
    types = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|([^|]+)\|", glossary)))
    source = "".join(crate.code.values())
    assert len(types) > 20
    assert [it for it in types if not re.search(rf"(struct|enum|type) {it}\b", source)] == []
