"""What the adversarial reward models have in common: their fields, and the views that they train on."""

import dataclasses
from collections.abc import Sequence

import jax

from cail_jax.augment import augment
from cail_jax.config.fields import choice, non_negative, positive
from cail_jax.networks.encoder import Encoder
from cail_jax.optim import Optimiser, adam
from cail_jax.parallel import Devices
from cail_jax.types import Array, PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdversaryConfig:
    disc_hidden_dim: int = positive(1024)
    disc_learning_rate: float = positive(1e-4)
    disc_trains_encoder: bool = True
    penalty_weight: float = non_negative(10.0)
    penalty_at: str = choice("head", "images")
    reward_form: str = choice("softplus", "logit")
    final_learning_rate_scale: float
    trunk_dim: int
    disc_augmentation: str
    shift_pad: int

    def optimiser(self, devices: Devices) -> Optimiser:
        return Optimiser(adam(self.disc_learning_rate, self.final_learning_rate_scale), devices)

    def reward_of(self, logits: Array) -> Array:
        return jax.nn.softplus(logits) if self.reward_form == "softplus" else logits


def draw_views(
    key: Array, batches: Sequence[PyTree], encoder: Encoder, config: AdversaryConfig, devices: Devices
) -> tuple[list[Array], Array]:
    """Returns an augmented view of each batch as the encoder's inputs, and each row's mix for the penalty."""
    mix_key, *view_keys = jax.random.split(key, 1 + len(batches))
    views = [
        encoder.inputs(augment(view_key, batch, config.disc_augmentation, config.shift_pad, devices))
        for view_key, batch in zip(view_keys, batches, strict=True)
    ]
    return views, devices.draw(jax.random.uniform, mix_key, (len(views[0]),))
