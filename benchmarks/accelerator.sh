#!/usr/bin/env bash
# The figures to take on one GPU, in steps of under ten minutes. Results go to $OUT (runs/accelerator).
#
#     benchmarks/accelerator.sh tests | bench | baseline | paper | fast  [ARGS]
#
# `tests` needs pytest, pytest-xdist and hypothesis. `baseline` is `bench` beside PyTorch, and needs that and
# OpenGL. The others need only what training needs. `paper` and `fast` train CAIL on cartpole at that preset.
# One that exits 124 has saved its run, and the same command continues it.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-runs/accelerator} python=${PYTHON:-python} step=${1:-}
timed=(--only environments updates loop --methods cail --tasks cartpole_swingup --envs)

case $step in
tests)
    # As in training, XLA does not try Triton's kernels, which would take most of the time.
    export XLA_FLAGS="--xla_gpu_enable_triton_gemm=false --xla_gpu_experimental_enable_fusion_autotuner=false"
    # The workers share the GPU, so none may take all of its memory.
    JAX_PLATFORMS=${JAX_PLATFORMS:-cuda} XLA_PYTHON_CLIENT_PREALLOCATE=false timeout 570 "$python" -m pytest -n auto \
        tests/losses tests/networks tests/replay tests/test_augment.py tests/render/test_camera.py \
        tests/methods/test_learning.py tests/envs/test_tasks.py::test_mjx_steps_rewards_and_observes_like_dm_control \
        "${@:2}"
    ;;
bench)
    timeout 570 "$python" benchmarks/suite.py "${timed[@]}" --no-baseline --out "$out/$step" "${@:2}"
    ;;
baseline)
    timeout 570 "$python" benchmarks/suite.py "${timed[@]}" --out "$out/$step" "${@:2}"
    ;;
paper | fast)
    timeout 540 "$python" -m cail_jax train --method cail --task cartpole_swingup --preset "$step" \
        --out "$out/$step" "${@:2}"
    ;;
*)
    echo "usage: $0 tests | bench | baseline | paper | fast" >&2
    exit 2
    ;;
esac
