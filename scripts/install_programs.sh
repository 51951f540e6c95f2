#!/usr/bin/env bash
# Install ALIGNN and dgllife twice under DIR, for tests/compat/test_programs.py: in DIR/programs beside nervure and
# the current PyTorch, and in DIR/dgl beside real DGL.
set -euo pipefail

if [ $# -ne 1 ]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi
root=$(dirname "$0")/..
programs=(alignn==2026.8.11 jarvis-tools==2026.6.12 dgllife==0.3.2 rdkit==2026.9.3)

bash "$root/benchmarks/install_peers.sh" "$1" dgl
"$1/dgl/bin/python" -m pip install --quiet "${programs[@]}" "numpy<2"

[ -x "$1/programs/bin/python" ] || "${PYTHON:-python3}" -m venv "$1/programs"
"$1/programs/bin/python" -m pip install --quiet "${TORCH:-torch==2.13.0}"
"$1/programs/bin/python" -m pip install --quiet "${programs[@]}" --editable "$root[io]"
