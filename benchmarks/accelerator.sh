#!/usr/bin/env bash
# The figures to take on one GPU, in steps of under ten minutes. Results go to $OUT (runs/accelerator).
#
#     benchmarks/accelerator.sh tests | bench [ARGS] | head [ARGS] | images [ARGS] | fast [ARGS]
#
# `head` and `images` train CAIL at `paper` with the gradient penalty there, and `fast` at that preset. One that exits
# 124 has saved its run, and the same command continues it.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-runs/accelerator} python=${PYTHON:-python} step=${1:-}

case $step in
tests)
    JAX_PLATFORMS=${JAX_PLATFORMS:-cuda} timeout 570 "$python" -m pytest \
        tests/losses tests/networks tests/replay tests/methods/test_learning.py "${@:2}"
    ;;
bench)
    timeout 570 "$python" benchmarks/suite.py "${@:2}" --out "$out/bench"
    ;;
head | images | fast)
    preset=(--preset paper --config.penalty_at="$step")
    if [ "$step" = fast ]; then preset=(--preset fast); fi
    timeout 540 "$python" -m cail_jax train --method cail --task cartpole_swingup "${preset[@]}" --out "$out/$step" "${@:2}"
    ;;
*)
    echo "usage: $0 tests | bench | head | images | fast" >&2
    exit 2
    ;;
esac
