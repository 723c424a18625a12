"""CAIL: the discriminator with an unsupervised and a supervised contrastive loss (Eq. 8)."""

import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.losses import calibrated_sup_con, info_nce, sup_con
from cail_jax.networks.heads import MLP
from cail_jax.parallel import Devices
from cail_jax.rewards.gail_se import Discriminator
from cail_jax.types import Array, Clock, Metrics, PyTree


class Cail(Discriminator):
    metric_names = (*Discriminator.metric_names, "unsup_loss", "sup_loss")
    agent_views = 2

    def __init__(self, config: ConfigDict, devices: Devices) -> None:
        super().__init__(config, devices)
        projection = MLP((config.projection_hidden_dim, config.projection_dim))
        self.heads |= {"unsup": projection, "sup": projection}

    def representation_loss(self, params: PyTree, hidden: list[Array], clock: Clock) -> tuple[Array, Metrics]:
        def project(head: str, views: list[Array]) -> list[Array]:
            # Gathered, so that every device contrasts against the global batch.
            projected = jnp.split(self.head(head, params, jnp.concatenate(views)), len(views))
            return [self.devices.gather(rows) for rows in projected]

        unsup = info_nce(*project("unsup", hidden[1:]), temperature=self.config.temperature)
        sup = self.supervised_loss(project("sup", hidden), clock)
        return self.config.unsup_weight * unsup + self.config.sup_weight * sup, {
            "unsup_loss": unsup,
            "sup_loss": sup,
        }

    def supervised_loss(self, views: list[Array], clock: Clock) -> Array:
        config = self.config
        alpha = config.alpha_start + (config.alpha_end - config.alpha_start) * clock.progress
        return calibrated_sup_con(*views, alpha=alpha, temperature=config.temperature)


class UncalibratedCail(Cail):
    """Eq. 6 in place of Eq. 7, which is not the same as alpha = 0."""

    def supervised_loss(self, views: list[Array], clock: Clock) -> Array:
        return sup_con(*views, temperature=self.config.temperature)
