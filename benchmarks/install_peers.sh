#!/usr/bin/env bash
# Make the environments dgl, pyg, points and dense under DIR, which `python -m benchmarks --peers DIR` times.
# Each pins a PyTorch or a NumPy of its own. A finished environment is kept; an unfinished one is made again.
set -euo pipefail

if [ $# -lt 1 ] || [[ $1 == -* ]]; then
    echo "usage: $0 DIR [dgl] [pyg] [points] [dense]" >&2
    exit 2
fi
if ! command -v micromamba >/dev/null; then
    echo "$0: micromamba is not on PATH; install it first." >&2
    exit 1
fi
mkdir -p "$1"
peers=$(cd "$1" && pwd)
shift
[ $# -gt 0 ] || set -- dgl pyg points dense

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

for name; do
    case $name in
        # This build of DGL has LIBXSMM, its fast path. It depends on TensorFlow, and imports torchdata.
        dgl) install dgl dgl "--no-deps torchdata==0.9.0" \
            "dgl=2.3.0=py311h1772aec_0" "pytorch=2.3.1=cpu*" "tensorflow=*=cpu*" "numpy<2" ;;
        pyg) install pyg torch_geometric "torch-geometric==2.8.1" \
            "pyg-lib=0.4.0=cpu_py311*" "pytorch=2.7.1=cpu_mkl*" numpy ;;
        # Open3D loads only beside this PyTorch, and needs the system's libusb-1.0, libEGL and libGL.
        points) install points "open3d.ml.torch, spconv, pykdtree, napf, fpsample" \
            "open3d-cpu==0.20.0 torch==2.13.0 spconv==2.3.8 scipy pykdtree napf fpsample" ;;
        dense) install dense "flashlight.lib.text.decoder, pyctcdecode" \
            "numpy<2 flashlight-text==0.0.7 pyctcdecode==0.5.0" ;;
        *) echo "$0: the environments are dgl, pyg, points and dense, got '$name'." >&2; exit 2 ;;
    esac
done
