"""The build backend: maturin, for the torch that the build environment has.

In an isolated build that is the one in `pyproject.toml`. With `--no-build-isolation` it is the
user's own, and the wheel then requires that one, so that installing it leaves their torch alone.
"""

import contextlib
import os
import re
import shutil
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel
from torch_lockfile import write_lockfile

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    torch = distribution("torch")
    # A build such as 2.11.0+cpu meets the requirement 2.11.0.
    version = torch.version.partition("+")[0]
    os.environ.setdefault("LIBTORCH", str(torch.locate_file("torch")))
    os.environ["AUTOENC_RPATH"] = "$ORIGIN/../torch/lib"
    destination = os.path.abspath(wheel_directory)
    project = Path("pyproject.toml").read_text()
    pinned = re.sub(r'"torch==[\d.]+"', f'"torch=={version}"', project)
    if pinned == project:
        return str(maturin.build_wheel(destination, config_settings))

    # Another torch needs another pin and another lockfile, so a copy of the source is built.
    with tempfile.TemporaryDirectory() as copy:
        built = shutil.ignore_patterns(
            ".*", "target", "weights", "out", "dist", "*.so", "__pycache__"
        )
        shutil.copytree(".", copy, ignore=built, dirs_exist_ok=True)
        Path(copy, "pyproject.toml").write_text(pinned)
        write_lockfile(version, Path(copy, "Cargo.lock"))
        with contextlib.chdir(copy):
            return str(maturin.build_wheel(destination, config_settings))
