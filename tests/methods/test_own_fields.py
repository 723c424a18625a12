"""A run has only the fields that its method and its backend read."""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import pytest
from probe import GoalProbe, goal_probe_config, probe_learner
from records import write_run

import cail_jax
from cail_jax.cli import main
from cail_jax.envs.spec import EnvSpec
from cail_jax.methods import METHODS, Setup, TransportConfig, UserError, cail
from cail_jax.methods.configs import DEFAULTS, differences, fields_of, run_config
from cail_jax.reports.groups import pool
from cail_jax.reports.runs import find_runs
from cail_jax.runs.configure import configure, configure_seeds
from cail_jax.runs.folder import config_text, read_config
from cail_jax.sweep.plan import Arm, plan
from cail_jax.sweep.script import Experiment

TASK = "cartpole_swingup"
EXAMPLE = str(Path(__file__).parents[2] / "examples/own_method.py")
SPEC = EnvSpec(jax.ShapeDtypeStruct((3, 84, 84, 3), "uint8"), 1, 500, state_dim=2)


def store_every_field(run, **values):
    """Rewrites a run's config as releases stored it when every run had the fields of all methods."""
    stored = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(DEFAULTS | stored | values))


@pytest.mark.parametrize(
    ("method", "task", "has", "lacks"),
    [
        ("cail", TASK, "alpha_start disc_augmentation visible_state", "patch_channels estimate_weight"),
        ("cail", "dmc:reacher_easy", "critic_input", "visible_state"),
        ("cail", "brax:hopper", "critic_input", "visible_state"),
        ("cail_uncalibrated", TASK, "sup_weight", "alpha_start alpha_end"),
        ("gail", TASK, "penalty_at", "disc_trains_encoder temperature"),
        ("pcil", TASK, "temperature projection_dim", "reward_form disc_trains_encoder unsup_weight"),
        ("patchail", TASK, "penalty_weight", "penalty_at disc_hidden_dim reward_form"),
        ("rot", TASK, "transport_epsilon pretrain_updates", "penalty_weight disc_augmentation"),
        ("drqv2", TASK, "n_step", "num_demos early_expert_share reward_scale"),
        ("bc", TASK, "num_demos shift_pad", "discount warmup_frames noise_start critic_input visible_state"),
        ("td_infonce", "point_maze", "temperature target_ema num_demos", "n_step pessimism noise_clip"),
        ("gcbc", "point_maze", "goal_hidden_layers discount", "temperature cloning_weight"),
        (EXAMPLE, TASK, "bandwidth reward_scale", "disc_hidden_dim goal_hidden_layers"),
    ],
)
def test_a_config_is_stored_and_read_with_its_own_fields_alone(tmp_path, method, task, has, lacks):
    config = run_config(method, task, "quick")
    (tmp_path / "config.json").write_text(config_text(config))
    stored = json.loads((tmp_path / "config.json").read_text())
    assert stored.keys() >= set(has.split()) and not stored.keys() & set(lacks.split())
    assert read_config(tmp_path) == config


@pytest.mark.parametrize("name", METHODS)
def test_a_method_uses_no_field_that_it_does_not_declare(name):
    """A dataclass would take such a field's default in silence, and no flag could change it."""
    filled = set()

    class Recording(Setup):
        def config(self, kind):
            filled.update(field.name for field in dataclasses.fields(kind))
            return super().config(kind)

    METHODS[name].agent(Recording(run_config(name, TASK, "paper"), SPEC))
    # These build a larger part than they use.
    unused = {
        **dict.fromkeys(["ot", "rot"], "reward_shares_view disc_augmentation"),
        "bc": "critic_input target_ema pessimism noise_clip pre_tanh_penalty random_agent_steps noise_start "
        "noise_end noise_agent_steps",
    }
    assert filled - set(fields_of(name, TASK)) == set(unused.get(name, "").split())


def test_a_dataclass_that_the_method_does_not_declare_is_refused():
    with pytest.raises(UserError, match="reads TransportConfig without declaring it"):
        Setup(run_config("gail", TASK, "quick"), SPEC).config(TransportConfig)


def test_a_goal_methods_replay_gives_single_steps():
    assert probe_learner(goal_probe_config("td_infonce"), GoalProbe()).replay.n_step == 1


def test_a_dataclass_that_reads_an_undeclared_field_is_named():
    kind = dataclasses.make_dataclass("Undeclared", [("temperature", float)])
    with pytest.raises(UserError, match=r"Undeclared reads temperature, .* add Undeclared to the method's"):
        Setup(run_config("gail", TASK, "quick"), SPEC).config(kind)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("grounded --config.disc_trains_encoder=true", "read by cail, cail_uncalibrated, gail_se, not by"),
        ("grounded --config.disc_augmentation=crop", "disc_augmentation is read by cail, "),
        ("grounded --config.penalty_at=head", "gail_se, pcil, not by grounded; leave it out"),
        ("grounded --config.reward_timing=collect", "reward_timing is read by cail, "),
        ("grounded --config.reward_steps=all --config.reward_shares_view=true", "grounded; leave them out"),
        ("drqv2 --num-demos=2", "num_demos is read by cail, "),
        (f"{EXAMPLE} --config.alpha_end=1", "alpha_end is read by cail, not by own_method.py"),
        (
            "cail --task=brax:hopper --config.visible_state=false",
            "visible_state is read by the backends dm_control and mjx, not by brax",
        ),
    ],
)
def test_a_new_run_refuses_a_flag_that_it_does_not_read(tmp_path, capsys, words, message):
    assert main(["train", f"--task={TASK}", f"--out={tmp_path / 'run'}", "--method", *words.split()]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_an_expert_and_make_agent_refuse_one_too(tmp_path, capsys):
    assert main(["expert", f"--task={TASK}", f"--out={tmp_path}", "--config.alpha_end=1"]) == 2
    assert "alpha_end is read by cail, not by drqv2" in capsys.readouterr().err
    with pytest.raises(UserError, match="alpha_end is read by cail, not by gail"):
        cail_jax.make_agent("gail", (5,), 1, alpha_end=1)


def test_list_shows_the_fields_and_the_values_of_one_method(capsys):
    assert main(["list", "--method=grounded", "--task=finger_spin"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.partition("presets:")[2].splitlines()]
    assert rows[0] == ["quick", "paper", "fast"] and ["estimate_weight", "10.0", "3.0", "10.0"] in rows
    assert not {"penalty_at", "temperature", "seed"} & {row[0] for row in rows}
    assert main(["list", "--method=gcbc"]) == 0 and "goal_hidden_layers" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["grounded", "drqv2", EXAMPLE])
def test_a_run_that_stored_every_field_continues_and_is_pooled_with_new_ones(tmp_path, caplog, method):
    for seed in (0, 1):
        write_run(tmp_path / f"seed-{seed}", {1000: 1}, method, preset="quick", seed=seed)
    store_every_field(tmp_path / "seed-0", penalty_at="images", alpha_start=0.9)
    (group,), _ = pool(find_runs(tmp_path))
    assert [run.config.seed for run in group.runs] == [0, 1]
    assert dict(group.variant.changes).keys() <= {"backend", "bandwidth"}

    asked = {"method": method, "task": TASK, "alpha_start": "0.9"}
    assert configure(asked, tmp_path / "seed-0") == read_config(tmp_path / "seed-0")
    assert "continues without a flag: alpha_start is read by cail, not by" in caplog.text
    ((_, seeds),) = configure_seeds(asked, {seed: tmp_path / f"seed-{seed}" for seed in (0, 2)})
    assert list(seeds) == [0, 2]


def test_a_sweep_gives_each_flag_to_the_runs_that_read_it(tmp_path):
    arms = [Arm("cail"), Arm("bc"), Arm(EXAMPLE)]
    settings = {"alpha_end": "1", "bandwidth": "2", "visible_state": "false", "hidden_dim": "8"}
    jobs = plan(arms, [TASK, "dmc:reacher_easy"], ["0"], "quick", settings, "", tmp_path)
    given = [[x for x in settings if f"--config.{x}={settings[x]}" in job.command] for job in jobs]
    assert given == [[name for name in settings if name in job.config] for job in jobs]
    assert given == [
        *(["alpha_end", "visible_state", "hidden_dim"], ["hidden_dim"]),
        *(["bandwidth", "visible_state", "hidden_dim"], ["alpha_end", "hidden_dim"]),
        *(["hidden_dim"], ["bandwidth", "hidden_dim"]),
    ]


def test_a_sweep_refuses_a_flag_that_no_run_reads_unless_it_has_begun(tmp_path, capsys, caplog):
    experiment = Experiment("", [Arm("gail"), Arm("bc")], [TASK], [0], "quick")
    words = ["--out", str(tmp_path), "--dry-run", "--config.alpha_end=1"]
    assert experiment.main(words) == 2
    assert "alpha_end is read by cail, not by gail or bc; leave it out" in capsys.readouterr().err
    with pytest.raises(UserError, match="not by gail;"):
        plan([Arm("gail", alpha_end=1), Arm("cail")], [TASK], ["0"], "quick", {}, "", tmp_path)
    write_run(run := tmp_path / TASK / "gail/seed-0", {1000: 1}, "gail", preset="quick")
    store_every_field(run, alpha_end=1)
    assert experiment.main(words) == 0
    plan(experiment.arms, [TASK], ["0"], "quick", {"alpha_end": "1"}, "", tmp_path)
    assert "continues without a flag: alpha_end" in caplog.text


def test_a_copy_of_a_built_in_file_is_a_method_with_defaults_of_its_own(tmp_path):
    copy = Path(shutil.copy(cail.__file__, tmp_path / "mine.py"))
    copy.write_text(copy.read_text().replace("non_negative(0.3, most=1)", "non_negative(1.5)"))
    config = run_config(str(copy), "walker_walk", "quick")
    assert differences(config, run_config("cail", "walker_walk", "quick")) == ["method", "alpha_start"]
    (tmp_path / "config.json").write_text(config_text(config))
    assert read_config(tmp_path) == config and config.alpha_start == 1.5
