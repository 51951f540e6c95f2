#!/usr/bin/env bash
# Make DIR/dgl and DIR/pyg, the environments that `python -m benchmarks --peers DIR` times.
# Each needs a PyTorch of its own. A finished environment is kept; an unfinished one is made again.
set -euo pipefail

if [ $# -ne 1 ] || [[ $1 == -* ]]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi
if ! command -v micromamba >/dev/null; then
    echo "$0: micromamba is not on PATH; install it first." >&2
    exit 1
fi
mkdir -p "$1"
peers=$(cd "$1" && pwd)

# install NAME MODULE PIP_ARGUMENTS CONDA_PACKAGE...
install() {
    local prefix=$peers/$1 module=$2 pip_arguments=$3
    shift 3
    if DGLBACKEND=pytorch "$prefix/bin/python" -c "import $module" 2>/dev/null; then
        echo "$prefix is ready."
        return
    fi
    # With no CUDA on offer, the solver takes the CPU builds on every machine.
    CONDA_OVERRIDE_CUDA= micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
        python=3.11 pip "$@"
    # shellcheck disable=SC2086
    "$prefix/bin/python" -m pip install --quiet $pip_arguments
}

# This build of DGL has LIBXSMM, its fast path. It depends on TensorFlow, and imports torchdata.
install dgl dgl "--no-deps torchdata==0.9.0" \
    "dgl=2.3.0=py311h1772aec_0" "pytorch=2.3.1=cpu*" "tensorflow=*=cpu*" "numpy<2"
install pyg torch_geometric "torch-geometric==2.8.1" \
    "pyg-lib=0.4.0=cpu_py311*" "pytorch=2.7.1=cpu_mkl*" numpy
