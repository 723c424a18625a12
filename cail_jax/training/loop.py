"""The host's side of training: it keeps the devices fed, and wakes to log and evaluate."""

import collections
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from cail_jax.training.evaluate import Episodes
from cail_jax.training.learner import Learner
from cail_jax.types import Array, ExpertImages, PyTree, UserError

# Iterations queued on the devices: enough to hide the host, few enough for Ctrl-C to act soon.
_IN_FLIGHT = 3


class Report(NamedTuple):
    """A row of metrics. An evaluation's also has the agent's state and the episodes."""

    row: dict[str, Any]
    agent: PyTree = None
    episodes: Episodes | None = None


class Loop:
    """Compiles when it is made, and trains as it is iterated. The last report evaluates the final policy.

    Evaluations are played in the world of `judge`, which is by default the learner's own.
    """

    def __init__(
        self,
        learner: Learner,
        expert: ExpertImages | None,
        started: float,
        *,
        has_reward: bool = True,
        judge: Learner | None = None,
    ) -> None:
        print(f"compiling for {learner.devices.count} {jax.default_backend()} device(s)...", file=sys.stderr)
        self._learner, self._started, self._has_reward = learner, started, has_reward
        self._state, self._expert = learner.start(), learner.devices.replicate(expert)
        self._iterate = learner.compile(self._state, self._expert)
        policy = learner.devices.first(learner.agent.policy(self._state.agent))
        self.evaluate = (judge or learner).evaluator(learner.config.eval_episodes, policy)
        self.compile_s = time.monotonic() - started

    def __iter__(self) -> Iterator[Report]:
        learner, config = self._learner, self._learner.config
        step, end = learner.iteration_frames, learner.iterations * learner.iteration_frames
        queued: collections.deque[Array] = collections.deque()
        totals: list[np.ndarray] = []
        with tqdm(total=end, unit=" frames", unit_scale=True, mininterval=1, smoothing=0.05) as bar:
            for frames in range(step, end + 1, step):
                self._state, result = self._iterate(self._state, self._expert)
                queued.append(result)
                evaluates = frames % config.eval_every_frames < step or frames == end
                logs = frames % config.log_every_frames < step or evaluates
                while len(queued) > (0 if logs else _IN_FLIGHT):
                    totals.append(learner.devices.first(queued.popleft()))
                    bar.update(step)
                if logs:
                    yield Report(self._when(frames) | self._means(totals, frames))
                    totals.clear()
                if evaluates:
                    agent = learner.devices.first(self._state.agent)
                    episodes = self.evaluate(learner.agent.policy(agent), config.seed)
                    mean, std = episodes.returns.mean(), episodes.returns.std()
                    returns = self._if_rewarded(eval_return=mean, eval_return_std=std)
                    bar.set_postfix_str(f"return {mean:.0f}" * self._has_reward, refresh=False)
                    diverged = {"eval_diverged": int(episodes.diverged.sum())}
                    yield Report(self._when(frames) | returns | diverged, agent, episodes)

    def _if_rewarded(self, **returns: float) -> dict[str, float | None]:
        return {name: value if self._has_reward else None for name, value in returns.items()}

    def _when(self, frames: int) -> dict[str, float]:
        updates = int(self._learner.devices.first(self._state.updates))
        return {
            "env_frames": frames,
            "updates": updates,
            "wall_s": round(time.monotonic() - self._started, 3),
        }

    def _means(self, totals: list[np.ndarray], frames: int) -> dict[str, Any]:
        sums = dict(zip(self._learner.total_names, np.sum(totals, axis=0, dtype=float), strict=True))
        if not np.isfinite(sums["task_reward"]):
            raise UserError(f"the task's reward or hint was not finite by frame {frames}; mend it")
        if broken := [name for name, value in sums.items() if not np.isfinite(value)]:
            raise UserError(
                f"training diverged by frame {frames}: {', '.join(broken)} not finite; "
                "lower the learning rates. Any checkpoint written so far is intact"
            )
        updates, reward, diverged = (sums.pop(name) for name in ("updates", "task_reward", "diverged"))
        means = {name: value / updates for name, value in sums.items() if updates}
        if not self._learner.plays:
            return means
        returns = self._if_rewarded(train_return=reward / len(totals) * self._learner.episode_steps)
        return returns | {"diverged": round(diverged)} | means
