#!/usr/bin/env bash
# Makes or refreshes .venv. Arguments are extras to install as well: `bash scripts/setup.sh onnx`.
# PYTHON chooses the interpreter. All output goes to stderr, so it never mixes with --json.
set -euo pipefail
exec >&2
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Each stamp says which requirements, at which place, an extra was installed for.
wanted="$(cat requirements.txt pyproject.toml | cksum) $(pwd -P)"
missing=()
for extra in base "$@"; do
  if [ ! -x .venv/bin/python ] || [ "$(cat ".venv/installed-$extra" 2>/dev/null)" != "$wanted" ]; then
    missing+=("$extra")
  fi
done
[ ${#missing[@]} -gt 0 ] || exit 0

if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
  python=""
  for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      python="$candidate"
      break
    fi
  done
  if [ -z "$python" ]; then
    echo "error: ganforge needs Python 3.11 or newer. Install it, or set PYTHON to its path."
    exit 2
  fi
  if ! "$python" -m venv --clear .venv; then
    echo "error: $python could not make .venv. On Debian and Ubuntu, install python3-venv."
    exit 2
  fi
fi

if [ "$(.venv/bin/python -c 'import platform; print(platform.system(), platform.machine())')" = "Darwin x86_64" ] &&
  ! .venv/bin/python -c 'import torch' 2>/dev/null; then
  echo "error: PyTorch has no wheel past 2.2 for an Intel Mac, and ganforge needs 2.9. See docs/walkthrough.md."
  exit 2
fi

echo "Installing ganforge into .venv. The first time, PyTorch makes this take a few minutes."
extras="$(IFS=,; echo "$*")"
DS_BUILD_OPS=0 .venv/bin/python -m pip install --quiet --editable ".${extras:+[$extras]}"
for extra in "${missing[@]}"; do
  echo "$wanted" >".venv/installed-$extra"
done
