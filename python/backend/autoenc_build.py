"""The build backend: maturin, told where the build environment's torch is."""

import os
from importlib.util import find_spec
from pathlib import Path

from maturin import (
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

if (torch := find_spec("torch")) and torch.origin:
    os.environ.setdefault("LIBTORCH", str(Path(torch.origin).parent))
os.environ["AUTOENC_RPATH"] = "$ORIGIN/../torch/lib"
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
