"""Times cail_jax's parts at the `paper` preset. Each function returns rows by the name of their stage."""

import jax
import jax.numpy as jnp
import numpy as np
from timing import built, timed

from cail_jax import losses
from cail_jax.config.fields import part
from cail_jax.demos.format import Demos
from cail_jax.envs.config import EnvConfig
from cail_jax.envs.device import DeviceEnv
from cail_jax.envs.episodes import head_starts
from cail_jax.envs.host import HostEnv, HostPhysics
from cail_jax.envs.mjx import MjxSimulator
from cail_jax.methods.configs import run_config
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method
from cail_jax.parallel import compile_for, peak_bytes
from cail_jax.runs.assemble import make_environment, make_learner, with_backend
from cail_jax.runs.dataset import as_expert
from cail_jax.types import Batch, Clock, Goals, Steps

KEY = np.array([0, 0], np.uint32)


def time_steps(step, state, seconds, frames=None):
    """Times `state = step(state)`."""
    held = [state]

    def call():
        held[0] = step(held[0])

    row = timed(call, seconds, frames, lambda: jax.block_until_ready(held))
    return row | {"peak_memory_mb": round(peak_bytes() / 1e6)}


def time_function(function, args, seconds, frames=None):
    args = jax.device_put(args)
    program, compiling = built(lambda: compile_for(jax.jit(function), *args))
    return time_steps(lambda _: program(*args), None, seconds, frames) | compiling


def platform():
    return {
        "backend": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "count": jax.device_count(),
    }


def matmul(settings, seconds):
    """With JAX's own compiler options, and large enough to reach the device's rate."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    dtype = run_config("cail", "cartpole_swingup", "paper", settings).compute_dtype
    x = jnp.asarray(np.random.default_rng(0).normal(size=(side, side)), dtype)
    row = time_steps(lambda _: x @ x, None, seconds)
    return {"matmul": row | {"gflop_per_s": 2e-6 * side**3 / row["ms"]}}


def loss_gradients(settings, seconds):
    config, rng = run_config("cail", "cartpole_swingup", "paper", settings), np.random.default_rng(0)
    views = rng.normal(size=(3, config.batch_size // 2, config.projection_dim))
    q, t = rng.normal(size=(2, config.batch_size)), config.temperature
    logits = rng.normal(size=(3, config.batch_size, config.batch_size))
    cases = {
        "info_nce": (lambda x: losses.info_nce(*x[1:], temperature=t), views),
        "sup_con": (lambda x: losses.sup_con(*x, temperature=t), views),
        "calibrated_sup_con": (lambda x: losses.calibrated_sup_con(*x, alpha=0.3, temperature=t), views),
        "discriminator_loss": (lambda x: losses.discriminator_loss(*x[:2, :, 0]), views),
        "gradient_penalty": (
            lambda x: losses.gradient_penalty(lambda row: row @ x[2, 0], *x[:2], x[2, :, 0]),
            views,
        ),
        "td_loss": (lambda x: losses.td_loss(x, q[0], q[1], q), q),
        "actor_loss": (losses.actor_loss, q),
        "mc_info_nce": (losses.mc_info_nce, logits[0]),
        "td_info_nce": (lambda x: losses.td_info_nce(*x), logits),
        "binary_nce": (losses.binary_nce, logits[0]),
        "c_learning": (lambda x: losses.c_learning(*x), logits),
        "goal_actor_loss": (losses.goal_actor_loss, logits[:2]),
    }
    return {
        name: time_function(jax.value_and_grad(loss), (x,), seconds / 5) for name, (loss, x) in cases.items()
    }


def environment(task, settings, seconds, camera):
    """Random actions through whole episodes. `environment` has the images, rewards, stacks and resets."""
    config, rng = run_config("cail", task, "paper", settings), np.random.default_rng(0)
    environment, frames = make_environment(config), config.num_envs * config.action_repeat
    elapsed = head_starts(config.num_envs, environment.episode_frames // config.action_repeat)

    def action():
        return rng.uniform(-1, 1, (config.num_envs, environment.action_dim)).astype(np.float32)

    if config.backend == "mjx":
        env = DeviceEnv(MjxSimulator(environment), config.action_repeat, config.frame_stack)
        state = jax.jit(lambda: env.reset(KEY, config.num_envs))()._replace(elapsed=jnp.int32(elapsed))
        advance, compiling = built(
            lambda: compile_for(
                jax.jit(lambda *args: state._replace(physics=env.advance(*args)[0].physics)), state, action()
            )
        )
        rows = {
            "physics": time_steps(lambda state: advance(state, action()), state, seconds, frames) | compiling
        }
        draw, drawn, feed = jax.vmap(env.simulator.observe), state.physics, lambda: (KEY, action())
    else:
        env, physics = (
            HostEnv(environment, config.action_repeat, config.frame_stack),
            HostPhysics(environment, config.action_repeat, KEY, elapsed),
        )
        rows = {"physics": time_steps(lambda _: physics.step(action()).ended, None, seconds, frames)}
        state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(env.begin, physics.first))
        draw, drawn = lambda moment: env.begin(moment).observation[:, -1], physics.first

        def feed():
            return (physics.step(action()),)

    if camera:
        rows["camera"] = time_function(draw, (drawn,), seconds, frames)
    step, compiling = built(lambda: compile_for(jax.jit(env.step), state, *feed()))
    rows["environment"] = (
        time_steps(lambda state: step(state, *feed())[0], state, seconds, frames) | compiling
    )
    return rows


def noise(config, *shape):
    return np.random.default_rng(shape).integers(
        0, 256, (*shape, *part(EnvConfig, config).camera.shape), np.uint8
    )


def noise_expert(config, action_dim):
    """As many images as ten demonstrations have."""
    steps, rng = 1000 // config.action_repeat, np.random.default_rng(0)
    action = rng.uniform(-1, 1, (10, steps, action_dim))
    return as_expert(
        noise(config, 10 * (steps + 1)),
        Demos("", config.action_repeat, np.full(10, steps), action=action),
        config,
    )


def learner_of(config, seeds=()):
    environment = make_environment(config)
    return make_learner(with_backend(config, environment), environment, seeds)


def update(method, task, settings, seconds):
    """From a batch that is already on the device. Its arithmetic is counted as plain convolutions."""
    config = run_config(method, task, "paper", settings)
    spec, rows, n = learner_of(config).spec, config.batch_size, config.n_step
    agent, rng = get_method(method).agent(Setup(config, spec)), np.random.default_rng(0)

    def drawn(count, like):
        return rng.integers(0, 256, (count, rows, *like.shape), np.uint8).astype(like.dtype)

    seen, goals = drawn(n + 1, spec.observation), spec.goal and Goals(*drawn(3, spec.goal))
    ones, action = np.ones((n, rows), np.float32), np.zeros((rows, spec.action_dim), np.float32)
    steps = tuple(Steps(seen[j], action, seen[j + 1]) for j in range(n))
    states = rng.random((2, rows, spec.state_dim), np.float32)
    batch = Batch(steps, ones, ones, ones[0] / 2, ones[0] < 0, goals, states)
    expert = None if goals else noise_expert(config, spec.action_dim)
    args = jax.device_put((KEY, batch, expert, Clock(0, 0, 0.0)))
    state, function = jax.jit(agent.init)(KEY), jax.jit(agent.update, donate_argnums=0)
    program, compiling = built(lambda: compile_for(function, state, *args))
    flops = function.trace(state, *args).lower(lowering_platforms=("cuda",)).cost_analysis()["flops"]
    frames = config.action_repeat / config.updates_per_agent_step
    row = time_steps(lambda state: program(state, *args)[0], state, seconds, frames)
    return {"update": row | compiling | {"gflop_per_s": 1e-6 * flops / row["ms"]}}


def loop(task, settings, seconds, trace):
    """CAIL's whole iteration, on every device."""
    config = run_config("cail", task, "paper", settings, {"warmup_frames": 0})
    learner = learner_of(config)
    state, expert = learner.start(), learner.devices.replicate(noise_expert(config, learner.spec.action_dim))
    iterate, compiling = built(lambda: learner.compile(state, expert))
    if trace:
        with jax.profiler.trace(trace):
            for _ in range(2):
                state = jax.block_until_ready(iterate(state, expert)[0])
    row = time_steps(lambda state: iterate(state, expert)[0], state, seconds, learner.iteration_frames)
    return {"loop": row | compiling}
