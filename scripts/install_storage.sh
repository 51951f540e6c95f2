#!/usr/bin/env bash
# Put SeaweedFS, an S3 server, into FOLDER/bin for the slow tests. It needs micromamba.
#
#     scripts/install_storage.sh [FOLDER]      default: $NERVURE_TEST_STORAGE, else build/storage
set -euo pipefail

folder=$(realpath --canonicalize-missing "${1:-${NERVURE_TEST_STORAGE:-$(dirname "$0")/../build/storage}}")
if [ -x "$folder/bin/weed" ]; then
    echo "The server is already in $folder/bin."
    exit
fi
# One version, because the tests name each of its ports and switch its telemetry off by flags.
micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge seaweedfs=4.18
echo "The server is in $folder/bin."
