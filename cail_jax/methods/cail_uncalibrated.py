"""CAIL with Eq. 6 in place of Eq. 7, which is not the same as alpha = 0."""

from cail_jax.losses import sup_con
from cail_jax.methods.cail import Cail, CailConfig
from cail_jax.methods.method import Method
from cail_jax.types import Array, Clock


class UncalibratedCail(Cail):
    def supervised_loss(self, views: list[Array], clock: Clock) -> Array:
        return sup_con(*views, temperature=self.contrast.temperature)


method = Method(
    "CAIL with plain SupCon in place of the calibrated loss",
    lambda setup: setup.imitation(UncalibratedCail(setup)),
    config=CailConfig,
    has_attention=True,
)
