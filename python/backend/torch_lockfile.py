"""Writes the `Cargo.lock` for another torch. Each release of tch binds one release of torch.

python torch_lockfile.py 2.11 FOLDER/Cargo.lock
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# No tch binds torch 2.14.
TCH = {"2.11": "0.24.0", "2.12": "0.25.0", "2.13": "0.26.0", "2.15": "0.27.0", "2.16": "0.28.0"}


def write_lockfile(torch_version: str, path: Path) -> None:
    """From the lockfile of the current folder. Nothing but tch and its own dependencies changes."""
    release = ".".join(torch_version.split(".")[:2])
    if release not in TCH:
        raise SystemExit(f"error: autoenc builds against torch {', '.join(TCH)}, and not {release}")
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile("Cargo.lock", path)
    environment = os.environ | {"CARGO_RESOLVER_LOCKFILE_PATH": str(path.absolute())}
    command = ["cargo", "update", "--quiet", "tch", "--precise", TCH[release]]
    subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    write_lockfile(sys.argv[1], Path(sys.argv[2]))
