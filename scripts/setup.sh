#!/usr/bin/env bash
# Makes .venv with torch in it, and links .venv/libtorch to that torch for cargo.
# Usage: setup.sh PYTHON TORCH VERSION, where TORCH is `default`, `cpu`, or a Python that already has torch.
set -euo pipefail
python=$1 torch=$2 version=$3.0

fail() { echo "error: $*" >&2; exit 1; }
need() { command -v "$1" >/dev/null || fail "$1 is missing; $2"; }

need cargo "install Rust from https://rustup.rs"
need "${CXX:-c++}" "install a C++20 compiler (Debian and Ubuntu: apt install build-essential)"
echo '#include <concepts>' | "${CXX:-c++}" -std=c++20 -fsyntax-only -x c++ - 2>/dev/null ||
  fail "${CXX:-c++} does not know C++20; install g++ 11 or later, and name it in CXX"

case $torch in
  default | cpu) ;;
  *) need "$torch" "TORCH takes default, cpu, or the path of a Python that has torch $version"
     python=$torch ;;
esac
need "$python" "install Python 3.11 or later"
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
  fail "$python is older than 3.11; install a newer one, and give it as PYTHON=..."

# Prints the folder of the torch that a Python has, if it is the version that tch is built for.
torch_folder() {
  "$1" - "$version" <<'PYTHON'
import sys
from importlib import metadata

wanted = sys.argv[1]
torch = next(iter(metadata.distributions(name="torch")), None)
if torch is None or torch.version.split("+")[0] != wanted:
    found = f"torch {torch.version}" if torch else "no torch"
    sys.exit(f"error: {sys.executable} has {found}; install torch=={wanted} there, or leave TORCH unset")
print(torch.locate_file("torch"))
PYTHON
}
[ "$python" != "$torch" ] || theirs=$(torch_folder "$torch")

"$python" -m venv --clear .venv || fail "cannot make .venv (Debian and Ubuntu: apt install python3-venv)"
.venv/bin/pip install --quiet uv
install=(.venv/bin/uv pip install --quiet --python .venv "torch==$version")
case $torch in
  default) "${install[@]}" ;;
  cpu) "${install[@]}" --torch-backend cpu ;;
  *) dirname "$theirs" >"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/torch.pth" ;;
esac
folder=$(torch_folder .venv/bin/python)
ln -s "$folder" .venv/libtorch
