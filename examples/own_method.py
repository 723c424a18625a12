"""A method in one file: cail-jax train --method examples/own_method.py --task cartpole_swingup --out RUN"""

import dataclasses

import jax
import jax.numpy as jnp

from cail_jax.methods import Method, RewardModel, positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    bandwidth: float = positive(0.1)  # --config.bandwidth=0.2
    batch_size: int  # Without a default, it reads the run's own.


class Nearness(RewardModel):
    """Pays for a newest image that looks like one of the latest batch of the expert's."""

    metric_names = ("expert_spread",)

    def __init__(self, setup):
        self.config, self.devices = setup.config(Config), setup.devices

    def init(self, key, agent, example):
        return jnp.zeros((self.config.batch_size // 2, example.observation[0, -1].size))

    def update(self, bank, agent, key, expert, own, clock):
        bank = self.devices.gather(expert.observation[:, -1].reshape(-1, bank.shape[1]) / 255)
        return bank, {"expert_spread": bank.std(axis=0).mean()}

    def reward(self, bank, agent, steps):
        images = steps.next_observation[:, -1].reshape(-1, 1, bank.shape[1]) / 255
        distances = jnp.linalg.norm(images - bank, axis=2)
        return self.config.bandwidth * jax.nn.logsumexp(-distances / self.config.bandwidth, axis=1)


method = Method("nearness to the expert", lambda setup: setup.imitation(Nearness(setup)), config=Config)
