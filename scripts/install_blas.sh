#!/usr/bin/env bash
# Put OpenBLAS, MKL, BLIS and ATLAS, LP64 and ILP64, into FOLDER/lib for the slow tests. About 1 GB.
#
#     scripts/install_blas.sh [FOLDER]      default: $NERVURE_TEST_BLAS, else build/blas
#
# Packages are unpacked, not installed, so neither the system nor any environment changes its BLAS.
# It needs Debian or Ubuntu on x86-64, with package lists (apt-get update), and pip for $PYTHON.
set -euo pipefail

folder=${1:-${NERVURE_TEST_BLAS:-$(dirname "$0")/../build/blas}}
mkdir -p "$folder/lib"
folder=$(realpath "$folder")
if [ -e "$folder/complete" ]; then
    echo "The libraries are already in $folder/lib."
    exit
fi
work=$(mktemp -d "$folder/unpack.XXXXXX")
trap 'rm -rf "$work"' EXIT

(cd "$work" && apt-get download libgfortran5 libquadmath0 libatlas3-base libblis4-openmp libblis64-4-openmp \
    libopenblas0-pthread libopenblas0-openmp libopenblas64-0-pthread)
for package in "$work"/*.deb; do
    dpkg-deb --extract "$package" "$work/debian"
done
cp -al --remove-destination "$work"/debian/usr/lib/*-linux-gnu/. "$folder/lib"

# Intel's OpenMP comes too: the tests check that it stays unloaded although it could be found.
"${PYTHON:-python3}" -m pip install --quiet --no-deps --ignore-installed --no-warn-script-location \
    --prefix "$work/pip" mkl intel-openmp scipy-openblas32 scipy-openblas64
find "$work/pip" -name 'lib*.so*' -type f -exec mv -t "$folder/lib" {} +

touch "$folder/complete"
echo "The libraries are in $folder/lib. Put that folder on LD_LIBRARY_PATH to use them."
