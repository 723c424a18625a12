"""Random augmentation of observations, (B, K, H, W, C) uint8. The K images of a stack are changed alike.

Each `random_` function takes a key and observations, and returns an array of the same shape and type, as in
`random_shift(key, observations, pad=4)`. With `devices`, the random numbers are this device's share of those
for the global batch.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from cail_jax.config.fields import non_negative
from cail_jax.fusion import unfused
from cail_jax.parallel import ONE_DEVICE, Devices
from cail_jax.types import Array, PyTree

__all__ = ["augment", "random_choice", "random_colour", "random_crop", "random_cutout", "random_shift"]

_CROP_SIDE = 0.8, 1.0
_CUTOUT_SIDE = 0.12, 0.36
_COLOUR_GAIN = 0.6, 1.4


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    """The field of the random shift."""

    shift_pad: int = non_negative(4)
    """The largest random shift, in pixels; 0 is none."""


@jax.named_scope("shift")
def shift(observation: Array, offsets: Array) -> Array:
    """Returns each stack shifted by its row of `offsets`, (B, 2), repeating the edge pixels.

    Pixel (i, j) of stack b is read from (i, j) + `offsets[b]`.
    """
    # Fused with the reading of replay, a CPU would look up each pixel's image anew.
    on_cpu = functools.partial(unfused, gathered_shift)
    return jax.lax.platform_dependent(
        observation, offsets, cpu=on_cpu, tpu=multiplied_shift, default=gathered_shift
    )


def gathered_shift(observation: Array, offsets: Array) -> Array:
    """Computes `shift` by indexing."""

    def read(stack: Array, offset: Array) -> Array:
        rows, columns = (_moved(size, by) for size, by in zip(stack.shape[1:3], offset, strict=True))
        return stack.at[:, rows[:, None], columns].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.vmap(read)(observation, offsets)


def multiplied_shift(observation: Array, offsets: Array) -> Array:
    """Computes `shift` by products with one-hot matrices, for a TPU, which gathers pixels slowly.

    The result is exact, since a byte fits in bfloat16.
    """
    dtype = jnp.bfloat16 if observation.dtype == jnp.uint8 else observation.dtype
    rows, columns = (
        jax.nn.one_hot(_moved(size, offsets[:, axis, None]), size, dtype=dtype)
        for axis, size in enumerate(observation.shape[2:4])
    )
    moved = jnp.einsum("bih,bkhwc->bkiwc", rows, observation.astype(dtype), precision="highest")
    return jnp.einsum("bjw,bkiwc->bkijc", columns, moved, precision="highest").astype(observation.dtype)


def _moved(size: int, offset: Array) -> Array:
    return jnp.clip(jnp.arange(size) + offset, 0, size - 1)


def random_shift(key: Array, observation: Array, pad: int, devices: Devices = ONE_DEVICE) -> Array:
    """Pads each stack by `pad` copies of its edge, and crops it back at a random place."""
    if pad == 0:
        return observation
    return shift(observation, devices.draw(jax.random.randint, key, (len(observation), 2), -pad, pad + 1))


def random_crop(key: Array, observation: Array, devices: Devices = ONE_DEVICE) -> Array:
    """Crops each stack to a random window of 80 to 100% of its side, and scales it back bilinearly."""

    def enlarge(stack: Array, drawn: Array) -> Array:
        side = _between(_CROP_SIDE, drawn[0])
        corner = drawn[1:] * (1 - side) * jnp.array(stack.shape[1:3])
        return jax.image.scale_and_translate(
            jnp.float32(stack), stack.shape, (1, 2), jnp.full(2, 1 / side), -corner / side, "linear"
        )

    return _pixels(
        jax.vmap(enlarge)(observation, devices.draw(jax.random.uniform, key, (len(observation), 3)))
    )


def random_cutout(key: Array, observation: Array, devices: Devices = ONE_DEVICE) -> Array:
    """Blacks out a random box inside each stack. Its sides are 12 to 36% of the image's."""
    drawn = devices.draw(jax.random.uniform, key, (len(observation), 2, 2, 1))

    def covered(axis: int) -> Array:
        size, side = observation.shape[2 + axis], _between(_CUTOUT_SIDE, drawn[:, axis, 0])
        offset = (jnp.arange(size) + 0.5) / size - drawn[:, axis, 1] * (1 - side)
        return (offset >= 0) & (offset < side)

    box = covered(0)[:, :, None] & covered(1)[:, None]
    return jnp.where(box[:, None, :, :, None], 0, observation)


def random_colour(key: Array, observation: Array, devices: Devices = ONE_DEVICE) -> Array:
    """Scales each colour channel of each stack by a random factor from 0.6 to 1.4."""
    drawn = devices.draw(jax.random.uniform, key, (len(observation), 1, 1, 1, observation.shape[-1]))
    return _pixels(observation * _between(_COLOUR_GAIN, drawn))


def random_choice(key: Array, observation: Array, pad: int, devices: Devices = ONE_DEVICE) -> Array:
    """Applies to each stack one of shift, crop, cutout, colour and mirroring, chosen at random."""
    choice_key, key = jax.random.split(key)
    others = (change(key, observation, devices) for change in (random_crop, random_cutout, random_colour))
    views = [random_shift(key, observation, pad, devices), *others, observation[:, :, :, ::-1]]
    chosen = devices.draw(jax.random.randint, choice_key, (len(observation), 1, 1, 1, 1), 0, len(views))
    return jax.lax.select_n(jnp.broadcast_to(chosen, observation.shape), *views)


def augment(key: Array, observation: PyTree, kind: str, pad: int, devices: Devices = ONE_DEVICE) -> PyTree:
    """Returns observations augmented by `kind`, which is a value of `disc_augmentation`.

    Each camera's images get their own random numbers. State vectors are left unchanged.
    """
    changes: dict[str, Callable[[Array, Array], Array]] = {
        "none": lambda key, images: images,
        "shift": lambda key, images: random_shift(key, images, pad, devices),
        "crop": lambda key, images: random_crop(key, images, devices),
        "cutout": lambda key, images: random_cutout(key, images, devices),
        "random": lambda key, images: random_choice(key, images, pad, devices),
    }
    parts, structure = jax.tree.flatten(observation)
    keys = [key] if len(parts) == 1 else jax.random.split(key, len(parts))
    return jax.tree.unflatten(
        structure, list(changes[kind](k, x) if x.ndim == 5 else x for k, x in zip(keys, parts, strict=True))
    )


def _between(limits: tuple[float, float], share: Array) -> Array:
    return limits[0] + (limits[1] - limits[0]) * share


def _pixels(values: Array) -> Array:
    return jnp.clip(jnp.round(values), 0, 255).astype(jnp.uint8)
