#!/bin/sh
# numba reads a cache only where it can also write, so the image's kernels are copied to a writable directory.
set -eu
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$(dirname "$0")/kernels/." "$NUMBA_CACHE_DIR"
exec "$@"
