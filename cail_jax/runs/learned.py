"""A run's learned reward and its encoder, for images from anywhere (docs/python.md)."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cail_jax.config.fields import part
from cail_jax.demos.expert import Expert
from cail_jax.envs.config import EnvConfig
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method, method_name
from cail_jax.render.resize import as_seen
from cail_jax.runs.checkpoint import load_weights
from cail_jax.runs.folder import read_config, read_spec
from cail_jax.runs.imitation_score import Recordings
from cail_jax.runs.policy import load_agent, spec_from_the_task, with_method, with_task
from cail_jax.runs.trust import is_trusted, refusal
from cail_jax.scripts import blaming, is_script
from cail_jax.types import PyTree, Steps

_ROWS_AT_ONCE = 64


class LearnedReward:
    """The whole agent of a run's checkpoint. `method` and `task` are what the user has named of its code."""

    def __init__(self, run: Path, method: str | None, task: str | None, *, best: bool = False) -> None:
        stored, self._run, self._task = read_config(run), run, task
        # No built-in method can stand in for a file's own reward.
        if is_script(stored.method) and not (is_script(method) if method else is_trusted(stored.method)):
            raise refusal(run, "method", stored.method)
        self.config = config = with_method(run, stored, method)
        if not get_method(config.method).needs.demos:
            raise UserError(f"{method_name(config.method)} imitates nothing, so {run} cannot score episodes")
        with blaming(config.method):
            self.spec = read_spec(run) or spec_from_the_task(with_task(run, config, task))
            self.agent = get_method(config.method).agent(Setup(config, self.spec))
            like = jax.eval_shape(self.agent.init, jax.random.PRNGKey(0))
        self.state, _ = load_weights(run, "agent", like, best=best)
        self._reward, self._score = jax.jit(self.agent.learned_reward), jax.jit(self.agent.score_episode)

    def of_episode(self, episodes: Recordings, number: int, action: np.ndarray | None = None) -> Any:
        """Returns the reward of each agent step of an episode, or None if the method learns no reward.

        `action` has a row for each stored step, if the source has actions.
        """
        stride, stack = episodes.stride, self.config.frame_stack
        time = np.arange((episodes.rows[number] - 1) // stride, dtype=np.int32)
        if not len(time):
            raise UserError(f"episode {number} is shorter than one of the agent's steps; leave it out")
        if action is not None:
            action = action[: len(time) * stride].reshape(len(time), stride, -1).mean(axis=1)

        def steps(rows: np.ndarray) -> Steps:
            before, after = (episodes.observations(number, stride * (rows + x), stack) for x in (0, 1))
            return Steps(before, None if action is None else action[rows], after, rows)

        def rewards(rows: np.ndarray) -> Any:
            return self._reward(
                self.state, steps(rows)._replace(score=None if scores is None else scores[rows])
            )

        with blaming(self.config.method):
            scores = None
            if self.agent.scores_episodes:
                scores = np.asarray(self._score(self.state, steps(time), len(time), self._expert))
            return _in_batches(rewards, len(time))

    @functools.cached_property
    def _expert(self) -> Expert:
        from cail_jax.runs.scoring import own_demonstrations  # It loads MuJoCo.

        return own_demonstrations(self._run, with_task(self._run, self.config, self._task))[0]


def reward_of(run: Path, method: str | None, task: str | None, *, best: bool) -> Callable[[Any], np.ndarray]:
    """Returns the function that `load_reward` describes."""
    learned = LearnedReward(run, method, task, best=best)
    config, blank = learned.config, learned.spec.blank()
    if not _sees_one_camera(learned.spec):
        raise UserError(f"{run} saw more than one camera's frames, or none; use `cail-jax score` instead")
    if not learned.agent.scores_episodes:
        steps = Steps(blank, np.zeros((1, learned.spec.action_dim), "f4"), blank, np.zeros(1, "i4"))
        if jax.eval_shape(learned.agent.learned_reward, learned.state, steps) is None:
            raise UserError(
                f"{method_name(config.method)} learns no reward; `cail-jax score` gives its score"
            )

    def reward(frames: Any) -> np.ndarray:
        frames = _checked(frames, 4, "(T, H, W, 3) uint8")
        if len(frames) < 2:
            raise UserError("a step takes two frames; give a whole episode")
        return learned.of_episode(_episode(_seen(frames, config, in_colour=config.get("random_looks"))), 0)

    return reward


def encoder_of(run: Path, method: str | None, task: str | None, *, best: bool) -> Callable[[Any], np.ndarray]:
    """Returns the function that `load_encoder` describes."""
    config = with_method(run, read_config(run), method)
    with blaming(config.method):
        spec = read_spec(run) or spec_from_the_task(with_task(run, config, task))
        agent, policy, _ = load_agent(run, config, spec, best=best)
        blank = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), spec.observation)
        if jax.eval_shape(agent.encode, policy, blank) is None:
            raise UserError(f"the agent of {method_name(config.method)} has no `encode`; give it one")
    encode = jax.jit(agent.encode)

    def converted(like: jax.ShapeDtypeStruct, given: Any) -> np.ndarray:
        """Returns a batch of stacks, given that or the images of one episode."""
        given = _as_array(given)
        is_stacked, stack = given.ndim > like.ndim, like.shape[0]
        if like.dtype == np.uint8:
            x = _checked(given, 4 + is_stacked, f"(T, H, W, 3) or (B, {stack}, H, W, 3) uint8")
            x = _seen(x.reshape(-1, *x.shape[-3:]), config).reshape(*x.shape[:-3], *like.shape[1:])
        else:
            x = np.asarray(given, np.float32)
        if x.shape[1:] != like.shape[1 - is_stacked :] or not len(x):
            raise UserError(
                f"the encoder takes a batch of {like.shape} or of {like.shape[1:]}, not {x.shape}"
            )
        return x if is_stacked else _episode(x).observations(0, np.arange(len(x)), stack)

    def encoder(observations: Any) -> np.ndarray:
        like = spec.observation
        if isinstance(like, Mapping):
            if not isinstance(observations, Mapping) or observations.keys() != like.keys():
                raise UserError(f"the encoder takes a dict of {', '.join(like)}")
            stacks: PyTree = {name: converted(like[name], x) for name, x in observations.items()}
        else:
            stacks = converted(like, observations)
        with blaming(config.method):
            return _in_batches(
                lambda rows: encode(policy, jax.tree.map(lambda x: x[rows], stacks)),
                len(jax.tree.leaves(stacks)[0]),
            )

    return encoder


def _in_batches(function: Callable[[np.ndarray], Any], count: int) -> Any:
    """Applies a function to the row numbers below `count`, always as many at once, and joins the results."""
    rows = np.minimum(np.arange(count + -count % _ROWS_AT_ONCE, dtype=np.int32), count - 1)
    results = map(function, rows.reshape(-1, _ROWS_AT_ONCE))
    return jax.tree.map(lambda *each: np.concatenate(each, dtype=np.float32)[:count], *results)


def _sees_one_camera(spec: EnvSpec) -> bool:
    return not isinstance(spec.observation, Mapping) and spec.observation.dtype == np.uint8


def _as_array(given: Any) -> np.ndarray:
    with contextlib.suppress(ValueError):
        if (array := np.asarray(given)).dtype.kind in "uif":
            return array
    raise UserError("the observations must make one array of numbers, so all must have one size")


def _checked(frames: Any, axes: int, wanted: str) -> np.ndarray:
    array = _as_array(frames)
    if array.dtype != np.uint8 or array.ndim != axes or array.shape[-1] != 3 or not array.size:
        raise UserError(f"the frames must be {wanted}, not {array.shape} {array.dtype}")
    return array


def _seen(frames: np.ndarray, config: ConfigDict, *, in_colour: bool = False) -> np.ndarray:
    camera = part(EnvConfig, config).camera
    assert camera
    return as_seen(frames, camera._replace(grey=False) if in_colour else camera)


def _episode(images: np.ndarray) -> Recordings:
    return Recordings(images, np.array([len(images)]), np.zeros(1, bool))
