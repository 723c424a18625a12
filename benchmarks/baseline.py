"""CAIL as it is usually run: one dm_control environment, OpenGL, replay on the host and eager PyTorch."""

import collections
import functools
import resource
import sys

import numpy as np

from cail_jax.bench.timing import timed
from cail_jax.envs.tasks import TASKS
from cail_jax.methods.configs import run_config


class Environment:
    def __init__(self, config):
        from dm_control import suite

        self._env, self._config = suite.load(*config.task.split("_", 1), {"random": 0}), config
        self._stack = collections.deque(maxlen=config.frame_stack)
        self._spec = self._env.action_spec()
        (self.action_dim,) = self._spec.shape
        self._reset()

    @property
    def observation(self):
        return np.concatenate(self._stack)

    def step(self, action):
        """Returns the observation that the action led to, and whether that ended the episode."""
        controls = self._spec.minimum + (action + 1) / 2 * (self._spec.maximum - self._spec.minimum)
        ended = [self._env.step(controls) for _ in range(self._config.action_repeat)][-1].last()
        self._stack.append(self._draw())
        following = self.observation
        if ended:
            self._reset()
        return following, ended

    def _reset(self):
        self._env.reset()
        self._stack.extend([self._draw()] * self._config.frame_stack)

    def _draw(self):
        size, camera = self._config.image_size, TASKS[self._config.task].camera or 0
        return self._env.physics.render(size, size, camera).transpose(2, 0, 1).copy()


def environment(task, seconds):
    config, rng = run_config("cail", task, "paper"), np.random.default_rng(0)
    env = Environment(config)
    row = timed(lambda: env.step(rng.uniform(-1, 1, env.action_dim)), seconds, config.action_repeat)
    return {"environment": row | {"peak_memory_mb": peak_memory_mb()}}


class Player:
    """An agent with its environment, and a replay of whole n-step stretches that share their observations."""

    def __init__(self, method, task):
        import torch
        from torch_agent import Cail, DrQ

        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = True  # As JAX multiplies float32 on a GPU.
        self.config, self.device = (
            run_config(method, task, "paper"),
            "cuda" if torch.cuda.is_available() else "cpu",
        )
        self._tensor, self._rng = (
            functools.partial(torch.as_tensor, device=self.device),
            np.random.default_rng(0),
        )
        action_dim = TASKS[task].load_model().nu
        self.agent = {"cail": Cail, "drqv2": DrQ}[method](self.config, action_dim, self.device)
        shape = self.config.batch_size, 3 * self.config.frame_stack, *[self.config.image_size] * 2
        noise = self._rng.integers(0, 256, shape, np.uint8)
        self._expert, self._recent = self._tensor(noise), collections.deque(maxlen=self.config.n_step)
        self._replay = [
            (seen, np.zeros(action_dim, np.float32), [seen] * self.config.n_step) for seen in noise
        ]

    def act(self, env):
        observation = env.observation
        action = self.agent.explore(observation)
        following, ended = env.step(action)
        self._recent.append((observation, action, following))
        if len(self._recent) == self._recent.maxlen:
            self._replay.append((*self._recent[0][:2], [step[2] for step in self._recent]))
        if ended:
            self._recent.clear()

    def batch(self):
        size = self.config.batch_size
        drawn = (self._replay[row] for row in self._rng.integers(len(self._replay), size=size))
        observation, action, following = zip(*drawn, strict=True)
        return (
            self._tensor(np.stack(observation)),
            self._tensor(np.stack(action)),
            self._tensor(np.zeros((self.config.n_step, size), np.float32)),
            [self._tensor(np.stack(step)) for step in zip(*following, strict=True)],
            self._expert[self._rng.integers(size, size=size // 2)],
        )

    def time(self, call, seconds):
        """`call` makes one update."""
        import torch

        frames = self.config.action_repeat / self.config.updates_per_agent_step
        if self.device == "cpu":
            return timed(call, seconds, frames) | {"peak_memory_mb": peak_memory_mb()}
        row = timed(call, seconds, frames, wait=torch.cuda.synchronize)
        return row | {"peak_memory_mb": round(torch.cuda.max_memory_allocated() / 1e6)}


def update(method, task, seconds):
    player = Player(method, task)
    batch = player.batch()
    return {"update": player.time(lambda: player.agent.update(*batch), seconds)}


def loop(task, seconds):
    player = Player("cail", task)
    env = Environment(player.config)

    def iterate():
        for _ in range(round(1 / player.config.updates_per_agent_step)):
            player.act(env)
        player.agent.update(*player.batch())

    return {"loop": player.time(iterate, seconds)}


def peak_memory_mb():
    """Of this process, on the host."""
    return round(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    )


def platform():
    import torch

    return "gpu" if torch.cuda.is_available() else "cpu"
