"""The host's side of training: it keeps the devices fed, and wakes to log and evaluate."""

import collections
import contextlib
import gc
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from cail_jax import hosts
from cail_jax.config.run import RunConfig
from cail_jax.envs.environment import VectorEnv
from cail_jax.errors import UserError
from cail_jax.learning.learner import Dataset, Learner
from cail_jax.learning.snapshots import extended_state, restore_snapshots, take_snapshots
from cail_jax.parallel import warn_of_an_idle_accelerator
from cail_jax.runs.evaluate import Episodes, Evaluator
from cail_jax.runs.imitation_score import Recordings, Scorer
from cail_jax.types import Array, PyTree

_log = logging.getLogger(__name__)

# Iterations queued on the devices: enough to hide the host, few enough for Ctrl-C to act soon.
_IN_FLIGHT = 3
_SHOWN = (
    ("return", "eval_return", ".0f"),
    ("success", "success_rate", ".0%"),
    ("score", "imitation_score", ".2f"),
)

Between = Callable[[], bool | None]
"""It may take `Loop.snapshots`. If it returns True, it is called again once the loop has no backlog."""


class Report(NamedTuple):
    """A row of one seed's metrics. An evaluation's also has the agent's state and the episodes."""

    seed: int
    row: dict[str, Any]
    agent: PyTree = None
    episodes: Episodes | None = None


class _Backlog:
    """Keeps reports in order while an evaluation among them is still running on another thread."""

    def __init__(self) -> None:
        self._thread, self._waiting = ThreadPoolExecutor(1), collections.deque[Future[list[Report]]]()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, reports: list[Report]) -> None:
        self._waiting.append(Future())
        self._waiting[-1].set_result(reports)

    def start(self, work: Callable[[], list[Report]]) -> None:
        """Adds what `work` returns on another thread. What it raises is raised in its turn."""
        self._waiting.append(self._thread.submit(work))

    def take(self, *, waits: bool) -> Iterator[Report]:
        """Yields all reports, or unless it `waits`, those before the first that is not ready."""
        while self._waiting and (waits or self._waiting[0].done()):
            yield from self._waiting.popleft().result()


def _scores(evaluations: list[Report], *, has_return: bool) -> str:
    """Returns what the progress bar says of each seed's evaluation."""
    rows, phrases = [report.row for report in evaluations], []
    for title, name, form in _SHOWN:
        if name in rows[0] and (has_return or name != "eval_return"):
            values = ("unknown" if row.get(name) is None else format(row[name], form) for row in rows)
            phrases.append(" ".join([title, *values]))
    diverged = sum(row["eval_diverged"] for row in rows)
    return ", ".join(phrases) + (f" ({diverged} diverged)" if diverged else "")


def _stamped(reports: list[Report], when: dict[str, float]) -> list[Report]:
    return [report._replace(row=when | report.row) for report in reports]


def can_overlap(env: VectorEnv) -> bool:
    """Returns whether to evaluate on a thread while training goes on.

    A CPU has no time to spare, hosts must launch their programs in one order, and another library's
    environments may be bound to their thread.
    """
    return jax.default_backend() != "cpu" and jax.process_count() == 1 and env.is_thread_safe


@contextlib.contextmanager
def gc_deferred() -> Iterator[None]:
    """Makes garbage collections rare in the block, since tracing makes millions of lasting objects."""
    with contextlib.ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(1_000_000)
        yield


class Loop:
    """Compiles when it is made, and trains as it is iterated. The last reports are of the final policies.

    Args:
        learner: What is trained.
        config: The intervals of logs and evaluations, and the episodes in each.
        dataset: The demonstrations or the offline replay, if any.
        started: The `time.monotonic()` from which `wall_s` and `compile_s` count.
        has_reward: If False, the rows have None for each return.
        demos: The demonstrations that evaluations are scored against, in a run that imitates.
        eval_env: Where evaluations are played, if not in the learner's own environment.
    """

    @gc_deferred()
    def __init__(
        self,
        learner: Learner,
        config: RunConfig,
        dataset: Dataset,
        started: float,
        *,
        has_reward: bool = True,
        demos: Recordings | None = None,
        eval_env: VectorEnv | None = None,
    ) -> None:
        warn_of_an_idle_accelerator()
        _log.info(f"compiling for {learner.devices.count} x {jax.local_devices()[0].device_kind}...")
        self._learner, self._config, self._started, self._has_reward = learner, config, started, has_reward
        self._state, self._dataset = learner.start(), learner.devices.replicate(dataset)
        self.seeds, self._any_policy = learner.seeds, learner.agent.policy(self.agent_like())
        self._iterate = learner.compile(
            self._state,
            self._dataset,
            lambda: self._prepare_evaluations(eval_env or learner.source.env, demos),
        )
        self.compile_s, self.env_frames = time.monotonic() - started, 0
        self._backlog, self.overlaps = _Backlog(), can_overlap(learner.source.env)
        self._queued: collections.deque[Array] = collections.deque()
        self._unlogged = {seed: np.zeros(1 + len(learner.total_names)) for seed in learner.seeds}
        """How many iterations there have been since the last row, then the sums of their totals."""

    def __iter__(self) -> Iterator[Report]:
        self.pretrain()
        return self.reports(lambda: None)

    def pretrain(self) -> None:
        """Makes the agent's updates on the demonstrations alone, unless the run has already taken a step."""
        if self.env_frames or not self._learner.agent.pretrain_updates:
            return
        states = self._learner.pretrain(self._state, self._dataset)
        total = self._learner.agent.pretrain_updates
        for state in tqdm(
            states, "pretraining", total, unit=" updates", mininterval=1, disable=not hosts.is_leader()
        ):
            self._state = state

    def reports(self, between: Between) -> Iterator[Report]:
        """Trains to the end, and yields each row. It calls `between` after every iteration but the last."""
        learner, first = self._learner, self.env_frames
        step, end = learner.iteration_frames, learner.iterations * learner.iteration_frames
        with tqdm(
            initial=first,
            total=end,
            unit=" frames",
            unit_scale=True,
            mininterval=1,
            smoothing=0.05,
            disable=not hosts.is_leader(),
        ) as bar:
            try:
                for frames in range(first + step, end + 1, step):
                    yield from self._iteration(frames, bar, is_last=frames == end)
                    if frames < end and between():
                        yield from self._backlog.take(waits=True)
                        between()
            except UserError:
                yield from self._backlog.take(waits=True)  # It may hold the last sound checkpoint.
                raise

    def _iteration(self, frames: int, bar: tqdm, *, is_last: bool) -> Iterator[Report]:
        learner, config, step = self._learner, self._config, self._learner.iteration_frames
        self._state, result = self._iterate(self._state, self._dataset)
        self._queued.append(result)
        self.env_frames = frames
        evaluates = frames % config.eval_every_frames < step or is_last
        logs = frames % config.log_every_frames < step or evaluates
        self._wait(0 if logs else _IN_FLIGHT)
        bar.update(step)
        if logs:
            self._backlog.add([Report(seed, self._when() | self._means(seed)) for seed in learner.seeds])
            self._unlogged = jax.tree.map(np.zeros_like, self._unlogged)
        yield from self._backlog.take(waits=evaluates)
        if not evaluates:
            return
        if self.overlaps and not is_last:
            # The next update writes over the agent. The thread fetches this copy while training goes on.
            agent, when = jax.device_put(self._state.agent, may_alias=False), self._when()
            self._backlog.start(lambda: _stamped(self._evaluations(agent, bar), when))
        else:
            yield from _stamped(self._evaluations(self._state.agent, bar), self._when())

    @property
    def has_backlog(self) -> bool:
        """Whether reports are held back behind an evaluation. A save would then leave them out."""
        return bool(self._backlog)

    @property
    def is_idle(self) -> bool:
        """Whether the devices have done all that was queued, as they have after each report."""
        return not self._queued

    def snapshots(self) -> list[dict[str, PyTree]]:
        """Returns each seed's host arrays, for `restore`. It raises `UserError` if a seed has diverged."""
        self._wait(0)
        for seed in self._unlogged:
            self._checked_sums(seed)
        clock = np.array([self.env_frames, time.monotonic() - self._started, self.compile_s])
        runs = zip(take_snapshots(self._learner, self._state), self._learner.seeds, strict=True)
        return [each | {"clock": clock, "unlogged": self._unlogged[seed].copy()} for each, seed in runs]

    def restore(self, snapshots: list[dict[str, PyTree]]) -> None:
        """Continues from each seed's snapshot, all of one frame, and adds their time to this attempt's."""
        self._state = restore_snapshots(self._learner, self._state, snapshots)
        for seed, each in zip(self._learner.seeds, snapshots, strict=True):
            self._unlogged[seed] = each["unlogged"].copy()
        self._move_clock(*snapshots[0]["clock"].tolist())

    def agent_like(self) -> PyTree:
        """Returns the first seed's agent on the host, as a template for loading one."""
        return self._learner.devices.first(self._state.agent)

    def play_at_random(self, seed: int) -> Episodes:
        """Returns episodes of uniform actions, from the starts of that seed's evaluations."""
        return self.evaluate(self._any_policy, seed, at_random=True)

    def start_from(self, change: Callable[[PyTree], PyTree]) -> None:
        """Replaces each seed's new agent by `change(agent)`."""
        devices = self._learner.devices
        agents = map(change, devices.each(self._state.agent))
        self._state = self._state._replace(agent=devices.replicate(*agents))

    def extend(self, endings: list[tuple[PyTree, np.ndarray]]) -> None:
        """Continues finished runs, from each seed's agent and [env_frames, updates, wall_s, compile_s]."""
        agents, counts = zip(*endings, strict=True)
        env_frames, updates, wall_s, compile_s = counts[0].tolist()
        self._state = extended_state(self._learner, self._state, agents, int(env_frames), int(updates))
        self._move_clock(env_frames, wall_s, compile_s)

    def _prepare_evaluations(self, env: VectorEnv, demos: Recordings | None) -> None:
        learner, agent = self._learner, self._learner.agent
        self.evaluate = Evaluator(env, agent.act, self._config.eval_episodes, self._any_policy)
        self.scorer: Scorer | None = None
        if demos:
            random = Recordings.of_play(self.play_at_random(0))
            self.scorer = Scorer(agent.imitation_features, learner.replay.frame_stack, demos, random)

    def _move_clock(self, env_frames: float, wall_s: float, compile_s: float) -> None:
        self.env_frames, self.compile_s = int(env_frames), compile_s + time.monotonic() - self._started
        self._started -= wall_s

    def _wait(self, in_flight: int) -> None:
        while len(self._queued) > in_flight:
            totals = self._learner.devices.each(self._queued.popleft())
            for seed, each in zip(self._learner.seeds, totals, strict=True):
                self._unlogged[seed] += [1, *each]

    def _evaluations(self, agent: PyTree, bar: tqdm) -> list[Report]:
        reports = list(map(self._evaluation, self._learner.seeds, self._learner.devices.each(agent)))
        has_return = self._has_reward and not self._learner.source.env.environment.has_goals
        bar.set_postfix_str(_scores(reports, has_return=has_return), refresh=False)
        return reports

    def _evaluation(self, seed: int, agent: PyTree) -> Report:
        episodes = self.evaluate(self._learner.agent.policy(agent), seed)
        mean, deviation = episodes.mean_and_deviation
        returns = self._if_rewarded(eval_return=mean, eval_return_std=deviation)
        diverged = {"eval_diverged": int(episodes.diverged.sum())}
        diverged |= {"eval_whole": len(episodes.whole_returns)} if episodes.diverged.any() else {}
        row: dict[str, Any] = returns | diverged | episodes.goal_scores
        if self.scorer:
            scores = self.scorer(agent, Recordings.of_play(episodes))
            row["imitation_score"] = None if scores is None else float(scores.mean())
        return Report(seed, row, agent, episodes)

    def _if_rewarded(self, **returns: float | None) -> dict[str, float | None]:
        return {name: value if self._has_reward else None for name, value in returns.items()}

    def _when(self) -> dict[str, float]:
        updates = int(self._learner.devices.first(self._state.updates))
        return {
            "env_frames": self.env_frames,
            "updates": updates,
            "wall_s": round(time.monotonic() - self._started, 3),
        }

    def _checked_sums(self, seed: int) -> dict[str, float]:
        sums = dict(zip(self._learner.total_names, self._unlogged[seed][1:], strict=True))
        when, others = f"by frame {self.env_frames}", ""
        if len(self._unlogged) > 1:
            when, others = f"{when} of seed {seed}", ", or go on without that seed"
        if not np.isfinite(sums["task_reward"]):
            raise UserError(f"the task's reward or hint was not finite {when}; mend it")
        if broken := [name for name, value in sums.items() if not np.isfinite(value)]:
            raise UserError(
                f"training diverged {when}: {', '.join(broken)} not finite; "
                f"lower the learning rates{others}. Any checkpoint written so far is intact"
            )
        return sums

    def _means(self, seed: int) -> dict[str, Any]:
        sums, iterations = self._checked_sums(seed), self._unlogged[seed][0]
        updates, reward, diverged = (sums.pop(name) for name in ("updates", "task_reward", "diverged"))
        means = {name: value / updates for name, value in sums.items() if updates}
        if not self._learner.source.plays:
            return means
        sound_iterations = iterations - round(diverged) / self._learner.config.num_envs
        returns = self._if_rewarded(**self._train_return(seed, reward, sound_iterations))
        return returns | {"diverged": round(diverged)} | means

    def _train_return(self, seed: int, reward: float, iterations: float) -> dict[str, float]:
        """Returns `train_return` if it is known yet, given the mean reward summed over so many iterations.

        Where all episodes have one length, that rate gives the return without waiting for one to end.
        """
        learner = self._learner
        if self._state.returns is None:
            return {"train_return": reward / iterations * learner.spec.episode_steps} if iterations else {}
        latest = hosts.gather(learner.devices.join(self._state.returns.latest)[learner.seeds.index(seed)])
        return {} if np.isnan(latest).all() else {"train_return": np.nanmean(latest, dtype=float)}
