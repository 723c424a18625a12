"""Times the parts of training. A timing function takes a config and seconds, and returns rows by stage."""

import functools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from cail_jax import losses
from cail_jax.bench.timing import Timing, built, timed
from cail_jax.config.fields import changed, part
from cail_jax.demos.expert import Expert
from cail_jax.demos.format import Demos
from cail_jax.envs.episodes import head_starts, newest_image
from cail_jax.envs.spec import EnvSpec
from cail_jax.learning.learner import Learner
from cail_jax.learning.memory import check_room
from cail_jax.methods.cail import ContrastConfig
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method
from cail_jax.networks.encoder import Encoder
from cail_jax.networks.layers import FORMS
from cail_jax.parallel import USUAL_TUNING, CpuTuning, compile_for, peak_bytes, warn_of_an_idle_accelerator
from cail_jax.runs.assemble import make_env, make_environment, make_learner, with_backend
from cail_jax.runs.dataset import as_expert
from cail_jax.types import Batch, Clock, Goals, PyTree, Steps

KEY = np.array([0, 0], np.uint32)


Rows = dict[str, Timing]


def time_steps(step: Callable[[Any], Any], state: Any, seconds: float, frames: float | None = None) -> Timing:
    """Times `state = step(state)`, where a call stands for `frames`, and adds the peak memory."""
    held = [state]

    def call() -> None:
        held[0] = step(held[0])

    row = timed(call, seconds, frames, lambda: jax.block_until_ready(held))
    return row | {"peak_memory_mb": round(peak_bytes() / 1e6)}


def time_function(
    function: Callable[..., Any],
    args: PyTree,
    seconds: float,
    frames: float | None = None,
    *,
    tuning: CpuTuning = USUAL_TUNING,
) -> Timing:
    """Compiles `function` for `args` and times it. The row also has `compile_s`."""
    args = jax.device_put(args)
    program, compiling = built(lambda: compile_for(jax.jit(function), *args, tuning=tuning))
    return time_steps(lambda _: program(*args), None, seconds, frames) | compiling


def platform() -> dict[str, Any]:
    """Returns JAX's backend, and the kind and count of its devices."""
    warn_of_an_idle_accelerator()
    return {
        "backend": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "count": jax.device_count(),
    }


def matmul(config: ConfigDict, seconds: float) -> Rows:
    """Times a matrix product that is large enough to reach the device's rate, under JAX's own options."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    x = jnp.asarray(np.random.default_rng(0).normal(size=(side, side)), config.compute_dtype)
    row = time_steps(lambda _: x @ x, None, seconds)
    return {"matmul": row | {"gflop_per_s": 2e-6 * side**3 / row["ms"]}}


def loss_gradients(config: ConfigDict, seconds: float) -> Rows:
    """Times the value and gradient of each public loss, at the config's batch size."""
    rng = np.random.default_rng(0)
    contrast = part(ContrastConfig, config)
    views = rng.normal(size=(3, config.batch_size // 2, contrast.projection_dim))
    q, t = rng.normal(size=(2, config.batch_size)), contrast.temperature
    logits = rng.normal(size=(3, config.batch_size, config.batch_size))
    cases: dict[str, tuple[Callable[..., Any], Any]] = {
        "info_nce": (lambda x: losses.info_nce(*x[1:], temperature=t), views),
        "sup_con": (lambda x: losses.sup_con(*x, temperature=t), views),
        "calibrated_sup_con": (lambda x: losses.calibrated_sup_con(*x, alpha=0.3, temperature=t), views),
        "discriminator_loss": (lambda x: losses.discriminator_loss(*x[:2, :, 0]), views),
        "gradient_penalty": (
            lambda x: losses.gradient_penalty(lambda row: row @ x[2, 0], x[0], x[1], x[2, :, 0]),
            views,
        ),
        "td_loss": (lambda x: losses.td_loss(x, q[0], q[1], q), q),
        "actor_loss": (losses.actor_loss, q),
        "mc_info_nce": (losses.mc_info_nce, logits[0]),
        "td_info_nce": (lambda x: losses.td_info_nce(*x), logits),
        "relative_td_info_nce": (lambda x: losses.relative_td_info_nce(*x), logits),
        "binary_nce": (losses.binary_nce, logits[0]),
        losses.c_learning.__name__: (lambda x: losses.c_learning(*x), logits),
        "goal_actor_loss": (losses.goal_actor_loss, logits[:2]),
    }
    return {
        name: time_function(jax.value_and_grad(loss), (x,), seconds / 5) for name, (loss, x) in cases.items()
    }


def environments(config: ConfigDict, seconds: float) -> Rows:
    """Times random play: the `physics`, the `camera`, and the whole `environment` with its resets."""
    environment, rng = make_environment(config), np.random.default_rng(0)
    env: Any = make_env(with_backend(config, environment), environment)
    frames, has_camera = config.num_envs * config.action_repeat, environment.renderer is not None
    elapsed = head_starts(config.num_envs, env.episode_steps)

    def action() -> np.ndarray:
        return rng.uniform(-1, 1, (config.num_envs, environment.action_dim)).astype(np.float32)

    draw: Callable[..., PyTree]
    feed: Callable[[], tuple[Any, ...]]
    if env.physics_on == "device":
        reset = compile_for(jax.jit(lambda key: env.reset(key, config.num_envs)), KEY)
        state = reset(KEY)._replace(elapsed=jnp.int32(elapsed))
        undrawn = jax.jit(
            lambda before, action: before._replace(physics=env.advance(before, action)[0].physics)
        )
        advance, compiling = built(lambda: compile_for(undrawn, state, action()))
        rows = {
            "physics": time_steps(lambda state: advance(state, action()), state, seconds, frames) | compiling
        }
        draw, drawn, feed = jax.vmap(env.environment.observe), state.physics, lambda: (KEY, action())
    else:
        physics, blind = env.physics(jnp.asarray(KEY), elapsed), env.without_camera()
        # Another library's environment draws as it steps, so its camera counts as physics.
        bare = blind.physics(jnp.asarray(KEY), elapsed) if blind else physics
        has_camera = has_camera and blind is not None
        rows = {"physics": time_steps(lambda _: bare.step(action()).ended, None, seconds, frames)}
        state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(env.begin, physics.first))
        draw, drawn = lambda moment: newest_image(env.begin(moment).observation), physics.first
        feed = lambda: (physics.step(action()),)  # noqa: E731
    if has_camera and env.physics_on == "host" and physics.first.images is not None:
        rows["camera"] = time_steps(lambda _: physics.images(), None, seconds, frames)
    elif has_camera:
        rows["camera"] = time_function(draw, (drawn,), seconds, frames)
    step, compiling = built(lambda: compile_for(jax.jit(env.step), state, *feed()))
    rows["environment"] = (
        time_steps(lambda state: step(state, *feed())[0], state, seconds, frames) | compiling
    )
    return rows


def noise(like: PyTree, *rows: int) -> PyTree:
    """Returns random arrays shaped `like` the given ones, with the leading axes `rows`."""
    rng = np.random.default_rng(rows)
    return jax.tree.map(lambda x: rng.integers(0, 256, (*rows, *x.shape), np.uint8).astype(x.dtype), like)


def noise_expert(config: ConfigDict, spec: EnvSpec) -> Expert | None:
    """Returns an expert with ten episodes of random images, or None if the method needs none."""
    if not get_method(config.method).needs.demos:
        return None
    steps, like = spec.episode_steps, spec.observation
    action = np.random.default_rng(0).uniform(-1, 1, (10, steps, spec.action_dim))
    images = noise(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), like), 10 * (steps + 1))
    return as_expert(images, Demos("", config.action_repeat, np.full(10, steps), action=action), config)


def learner_of(config: ConfigDict, seeds: Sequence[int] = ()) -> Learner:
    """Returns the learner of a config, with its environment opened and its backend chosen."""
    environment = make_environment(config)
    return make_learner(with_backend(config, environment), environment, seeds)


def update(config: ConfigDict, seconds: float) -> Rows:
    """Times an update from a batch that is already on the device."""
    learner = learner_of(config)
    spec, rows, n = learner.spec, config.batch_size, learner.replay.n_step
    agent, seen = get_method(config.method).agent(Setup(config, spec)), noise(spec.observation, n + 1, rows)
    ones, action = jnp.ones((n, rows)), np.zeros((rows, spec.action_dim), np.float32)
    seen = [jax.tree.map(operator.itemgetter(j), seen) for j in range(n + 1)]
    steps = tuple(Steps(seen[j], action, seen[j + 1], np.full(rows, j)) for j in range(n))
    goals = None if spec.goal is None else Goals(*map(jnp.asarray, noise(spec.goal, 3, rows)))
    states = np.random.default_rng(0).random((2, rows, spec.state_dim), np.float32)
    batch = Batch(steps, ones, ones, ones[0] / 2, ones[0] < 0, goals, states)
    args = jax.device_put((KEY, batch, noise_expert(config, spec), Clock(*map(jnp.asarray, (0, 0, 0.0)))))
    state, function = jax.jit(agent.init)(KEY), jax.jit(agent.update, donate_argnums=0)
    program, compiling = built(lambda: compile_for(function, state, *args, tuning=learner.devices.tuning))
    flops = count_flops(function, state, *args)
    row = time_steps(
        lambda state: program(state, *args)[0],
        state,
        seconds,
        config.action_repeat / config.updates_per_agent_step,
    )
    return {"update": row | compiling | ({"gflop_per_s": 1e-6 * flops / row["ms"]} if flops else {})}


def convolutions(config: ConfigDict, seconds: float) -> Rows:
    """Times the encoder's gradient for up to 64 rows, in each form that `convolution` may name on a CPU."""
    if jax.default_backend() != "cpu":
        return {}
    learner, rows = learner_of(config), {}
    seen = noise(learner.spec.observation, min(config.batch_size, 64))
    for form in FORMS:
        encoder = Setup(changed(config, convolution=form), learner.spec).encoder
        gradient = jax.grad(functools.partial(_squares, encoder))
        args = jax.jit(encoder.init_params)(KEY, seen), seen
        rows[form] = time_function(gradient, args, seconds, tuning=learner.devices.tuning)
    return rows


def _squares(encoder: Encoder, params: PyTree, seen: PyTree) -> jax.Array:
    return jnp.sum(jnp.float32(encoder.features(params, seen)) ** 2)


def count_flops(function: Any, *args: PyTree) -> float | None:
    """Returns the floating-point operations of a jitted function, with its convolutions in plain form.

    It returns None if `JAX_PLATFORMS` leaves out the CPU, whose client alone can count.
    """
    if "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):
        return None
    on_cpu = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_cpu, weak_type=x.weak_type), args
    )
    return (function.trace(*shapes).lower(lowering_platforms=("cuda",)).cost_analysis() or {}).get("flops")


def loop(config: ConfigDict, seconds: float, trace: Path | None = None) -> Rows:
    """Times the whole iteration, on every device."""
    learner = learner_of(changed(config, warmup_frames=0))
    check_room(learner)
    state, expert = learner.start(), learner.devices.replicate(noise_expert(config, learner.spec))
    iterate, compiling = built(lambda: learner.compile(state, expert))
    while learner.agent.scores_episodes and not state.updates.any():
        state, _ = iterate(state, expert)
    if trace:
        with jax.profiler.trace(trace):
            for _ in range(2):
                state = jax.block_until_ready(iterate(state, expert)[0])
    return {
        "loop": time_steps(lambda state: iterate(state, expert)[0], state, seconds, learner.iteration_frames)
        | compiling
    }
