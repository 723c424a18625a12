"""What every reward model trains on."""

from collections.abc import Callable, Sequence

import jax
from ml_collections import ConfigDict

from cail_jax.augment import augment
from cail_jax.parallel import Devices
from cail_jax.types import Array


def draw_views(
    key: Array,
    batches: Sequence[Array],
    inputs: Callable[[Array], Array],
    config: ConfigDict,
    devices: Devices,
) -> tuple[list[Array], Array]:
    """An augmented view of each batch as an encoder's `inputs`, and each row's mix for the penalty."""
    mix_key, *view_keys = jax.random.split(key, 1 + len(batches))
    views = [
        inputs(augment(view_key, batch, config, devices))
        for view_key, batch in zip(view_keys, batches, strict=True)
    ]
    return views, devices.draw(jax.random.uniform, mix_key, (len(batches[0]),))
