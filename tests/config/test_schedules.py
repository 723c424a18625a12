"""The schedules follow a run's length and action repeat, and `quick` varies little by task."""

import json

import pytest

from cail_jax.config.presets import PRESETS, SCHEDULES
from cail_jax.envs.tasks import TASKS
from cail_jax.errors import UserError
from cail_jax.methods import METHODS
from cail_jax.methods.configs import expert_config, run_config, usual_values
from cail_jax.runs.configure import configure, new_config


def schedules(config):
    return [config[name] for name in SCHEDULES]


def shares(config):
    """Returns the shares of the run that the noise's fall, the random actions and the warm-up take."""
    steps = config.total_frames / config.action_repeat
    warmup = config.warmup_frames / config.total_frames
    return [config.noise_agent_steps / steps, config.random_agent_steps / steps, warmup]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.needs.play])
def test_a_shorter_run_of_any_method_keeps_the_shares_of_its_schedules(method, preset):
    usual = run_config(method, "walker_walk", preset)
    for changes in [{"total_frames": usual.total_frames // 4}, {"action_repeat": 4 * usual.action_repeat}]:
        config = run_config(method, "walker_walk", preset, changes)
        assert shares(config) == pytest.approx(shares(usual), rel=0.01)
        assert config.noise_agent_steps <= config.total_frames / config.action_repeat
        assert config.log_every_frames <= config.eval_every_frames <= config.total_frames / 4


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [500_000, 2_000, 12_000, 20_000, 4_000]),
        ({"total_frames": 500_000}, [250_000, 1_000, 6_000, 10_000, 2_000]),
        ({"total_frames": 3_000_000}, [1_500_000, 2_000, 12_000, 60_000, 12_000]),
        ({"total_frames": 20_000}, [10_000, 40, 240, 5_000, 80]),
        ({"total_frames": 1}, [1, 0, 0, 32, 32]),
        ({"action_repeat": 1}, [1_000_000, 2_000, 6_000, 20_000, 4_000]),
        ({"action_repeat": 4, "total_frames": 2_000_000}, [500_000, 2_000, 24_000, 40_000, 8_000]),
    ],
)
def test_the_papers_schedules_at_other_lengths(settings, expected):
    assert schedules(run_config("cail", "cheetah_run", "paper", settings)) == expected


def test_a_schedule_that_is_set_stays():
    settings = dict(zip(SCHEDULES, [1, 2, 3, 4, 5], strict=True)) | {"total_frames": 32_000}
    assert schedules(run_config("cail", "cheetah_run", "quick", settings)) == [1, 2, 3, 4, 5]


def test_cloning_and_experts_follow_the_length_too():
    assert run_config("bc", "cheetah_run", "paper", {"total_frames": 2_000_000}).eval_every_frames == 40_000
    config = expert_config("gym:Hopper-v5", {"method": "drqv2", "total_frames": 48_000})
    assert schedules(config) == [20_000, 200, 1_200, 10_000, 2_000]


@pytest.mark.parametrize("method", ["cail", "grounded"])
def test_a_report_takes_schedules_that_followed_for_the_usual_ones(method):
    config = run_config(method, "walker_run", "quick", {"total_frames": 64_000, "action_repeat": 4})
    usual = usual_values(config)
    assert {name for name in config if config[name] != usual[name]} == {"total_frames", "action_repeat"}


@pytest.mark.parametrize("method", ["cail", "cail_uncalibrated"])
def test_quick_has_the_papers_heads_and_weights_on_every_task(method):
    own = run_config(method, "slider.xml", "quick")
    assert (own.projection_input, own.unsup_weight, own.sup_weight) == ("features", 1, 1)
    for task in TASKS:
        config = run_config(method, task, "quick")
        varied = {name for name in config if config[name] != own[name]}
        assert varied <= {"task", "action_repeat", "discount", "total_frames", *SCHEDULES}
        assert config.noise_agent_steps <= config.total_frames / config.action_repeat / 2


@pytest.mark.parametrize("task", [*TASKS, "slider.py", "gym:Hopper-v5"])
def test_an_experts_noise_has_fallen_when_its_run_ends(task):
    config = expert_config(task, {"method": "drqv2"})
    assert config.noise_agent_steps <= config.total_frames / config.action_repeat


def test_an_extended_run_fits_again_the_schedules_that_were_not_set(tmp_path):
    asked = {"method": "drqv2", "task": "walker_walk", "total_frames": 2_000, "log_every_frames": 100}
    (tmp_path / "config.json").write_text(json.dumps(new_config(asked).to_dict() | {"version": 1}))
    longer = {"method": "drqv2", "total_frames": 640_000}
    assert schedules(configure(longer, tmp_path)) == [160_000, 2_000, 4_000, 80_000, 100]
    assert configure(longer | {"noise_agent_steps": 7}, tmp_path).noise_agent_steps == 7
    with pytest.raises(UserError, match="noise_agent_steps"):
        configure(asked | {"noise_agent_steps": 7}, tmp_path)


@pytest.mark.parametrize("method", ["cail", "grounded"])
@pytest.mark.parametrize(
    "settings", [{}, {"total_frames": 320_000}, {"total_frames": 400_000, "action_repeat": 1}]
)
def test_quicks_replay_still_holds_the_first_random_steps_when_a_run_ends(method, settings):
    for task in [*TASKS, "arm_push", "slider.xml"]:
        config = run_config(method, task, "quick", settings)
        assert config.replay_agent_steps > 1.02 * config.total_frames / config.action_repeat
