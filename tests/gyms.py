"""Gymnasium environments, which `gym:gyms:NAME` finds: a point that slides along a line."""

import itertools

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

LIMIT = 12


def picture(x, height=24, width=32):
    row = 255 * np.exp(-(((np.linspace(-1.5, 1.5, width) - x) / 0.3) ** 2))
    return np.broadcast_to(row[None, :, None], (height, width, 3)).astype(np.uint8)


class Slide(gymnasium.Env):
    """A control of 3 stands still. It falls off beyond 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    action_space, observation_space = Box(2, 4, (1,)), Box(-2, 2, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform(-0.5, 0.5, 2)
        return self.seen(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x += 0.3 * (float(action[0]) - 3)
        return (
            self.seen(),
            1 + self.x,
            bool(abs(self.x) > 1),
            False,
            {"success": abs(self.x - self.goal) < 0.2},
        )

    def seen(self):
        return np.float32([self.x])

    def render(self):
        return picture(self.x) if self.render_mode else None


class Unrepeatable(Slide):
    resets = itertools.count()

    def reset(self, seed=None, options=None):
        return super().reset(next(self.resets))


class GoalDict(Slide):
    observation_space = Dict(
        dict.fromkeys(["observation", "achieved_goal", "desired_goal"], Box(-4, 4, (1,)))
    )

    def seen(self):
        parts = {"observation": 2 * self.x, "achieved_goal": self.x, "desired_goal": self.goal}
        return {name: np.float32([value]) for name, value in parts.items()}


class Pixels(Slide):
    """It gives its goal as OGBench does."""

    observation_space = Box(0, 255, (24, 32, 3), np.uint8)

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {"goal": picture(self.goal)}

    def seen(self):
        return picture(self.x)


class Chameleon(Slide):
    def reset(self, seed=None, options=None):
        self.model = mujoco.MjModel.from_xml_string(
            '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
        )
        self.data, self.model.geom_rgba[0, 0] = (
            mujoco.MjData(self.model),
            np.random.default_rng(seed).random(),
        )
        return super().reset(seed)


class Buttons(Slide):
    action_space = Discrete(2)


class Broken(Slide):
    def step(self, action):
        raise RuntimeError("no power")


for kind in (Slide, Unrepeatable, GoalDict, Pixels, Chameleon, Buttons, Broken):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=LIMIT)
