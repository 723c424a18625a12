"""A run's stored config is the authority when it continues, whatever has become of its preset."""

import json
import shutil

import jax
import numpy as np
import pytest
import toy
from records import write_run

import cail_jax
from cail_jax.cli import main
from cail_jax.config import presets
from cail_jax.config.presets import PRESETS
from cail_jax.demos.format import Demos, load_demos, save_demos
from cail_jax.methods.configs import differences, make_config, run_config
from cail_jax.reports.groups import pool
from cail_jax.reports.runs import find_runs
from cail_jax.runs.configure import configure, configure_seeds
from cail_jax.runs.folder import config_text, read_config
from cail_jax.sweep.plan import Arm, plan, share_programs
from cail_jax.sweep.script import Experiment

TASK = "cartpole_swingup"
ASKED = {"method": "cail", "task": TASK}
TRAIN = ["train", "--method=cail", f"--task={TASK}"]


@pytest.fixture
def change_preset(monkeypatch):
    monkeypatch.delitem(presets.PACES, TASK)

    def change(preset="quick", **fields):
        monkeypatch.setitem(PRESETS, preset, PRESETS[preset] | fields)

    return change


def planned(out, seeds=("0",), **settings):
    return plan([Arm("cail")], [TASK], seeds, "quick", settings, "", out)


def test_a_stopped_run_ends_as_it_would_have_after_its_preset_has_changed(tmp_path, change_preset, capsys):
    words = ["train", "--method=bc", f"--task={TASK}", "--preset=fast"]
    change_preset("fast", **toy.CONFIG | {"total_frames": 4000, "observation": "state"})
    with toy.stopped_at(2000):
        assert main([*words, "--seed=3", f"--out={tmp_path / 'before'}"]) == 143
    shutil.copytree(tmp_path / "before", tmp_path / "after")
    assert main([*words, "--seed=3", f"--out={tmp_path / 'before'}"]) == 0
    assert "keeps the stored" not in capsys.readouterr().err
    change_preset("fast", hidden_dim=8, learning_rate=0.1, total_frames=8000)
    for told in ("continuing from frame 2,000", "already complete"):
        assert main([*words, f"--out={tmp_path / 'after'}"]) == 0
        error = capsys.readouterr().err
        assert (
            told in error and "settings seed=3, total_frames=4000, hidden_dim=4, learning_rate=0.001" in error
        )
    assert toy.rows(tmp_path / "after") == toy.rows(tmp_path / "before")
    jax.tree.map(np.testing.assert_array_equal, toy.agent(tmp_path / "after"), toy.agent(tmp_path / "before"))


def test_only_a_flag_that_disagrees_is_refused(tmp_path, change_preset, capsys):
    stored = {"seed": 2, "batch_size": 256, "total_frames": 1_000_000}
    write_run(run := tmp_path / "run", {1_000_000: 1}, preset="paper", summary={"updates": 1}, **stored)
    before = (run / "config.json").read_bytes()
    change_preset("paper", batch_size=8, encoder_channels=(4,), encoder_kernels=(3,), encoder_strides=(2,))
    for flags in [
        "",
        "--preset=paper --seed=2 --config.batch_size=256 --config.backend=auto",
        "--config.encoder_kernels=3,3,3,3",  # Today's preset has one layer, so no new run could take this.
        "--config.num_devices=2 --config.save_every_s=5",
    ]:
        assert main([*TRAIN, f"--out={run}", *flags.split()]) == 0
        assert "already complete" in capsys.readouterr().err
    for flag, cause in [
        ("--config.batch_size=8", "another run (batch_size '256', not '8')"),
        ("--preset=quick", "another run (preset 'paper', not 'quick')"),
        ("--seed=0", "another run (seed '2', not '0')"),
        ("--method=grounded", "another run (method 'cail', not 'grounded')"),
        ("--config.total_frames=1000", "another run (total_frames '1000000', not '1000')"),
        ("--config.batch_size=many", "batch_size must be a whole number"),
        ("--config.batchsize=8", "Did you mean batch_size?"),
    ]:
        assert main([*TRAIN, f"--out={run}", flag]) == 2
        assert cause in capsys.readouterr().err
    assert cail_jax.train(ASKED | {"out": run})["env_frames"] == 1_000_000
    assert (run / "config.json").read_bytes() == before


def test_each_seed_keeps_its_config_and_a_new_one_joins_the_first(tmp_path, change_preset):
    folders = {seed: tmp_path / f"seed-{seed}" for seed in (7, 0, 1)}
    write_run(folders[0], {1000: 1}, preset="quick", seed=0)
    change_preset(batch_size=16)
    write_run(folders[1], {1000: 1}, preset="quick", seed=1)
    change_preset(batch_size=8)
    groups = configure_seeds(ASKED, folders)
    assert [(config.batch_size, list(seeds)) for config, seeds in groups] == [(64, [7, 0]), (16, [1])]
    assert configure(ASKED, folders[7]).batch_size == 8
    with pytest.raises(cail_jax.UserError, match=r"seed-1 .* another run \(batch_size '16', not '64'\)"):
        configure_seeds(ASKED | {"batch_size": 64}, folders)


def test_a_sweep_keeps_its_runs_and_a_report_pools_only_those_that_are_alike(tmp_path, change_preset, capsys):
    cell = tmp_path / TASK / "cail"
    write_run(cell / "seed-0", {768_000: 1}, preset="quick", seed=0)
    write_run(cell / "seed-1", {1000: 1}, preset="quick", seed=1)
    change_preset(batch_size=8)
    write_run(cell / "seed-2", {1000: 1}, preset="quick", seed=2)
    experiment = Experiment("", [Arm("cail")], [TASK], range(4), "quick")
    assert experiment.main(["--out", str(tmp_path), "--dry-run"]) == 0
    told = capsys.readouterr()
    assert (
        "1 finished, 3 to do" in told.out and told.err == f"{cell} keeps the stored settings batch_size=64\n"
    )
    jobs = planned(tmp_path, "0123")
    assert [job.config.batch_size for job in jobs] == [64, 64, 8, 64]
    assert [job.name for job in share_programs(jobs[1:], 3, 0)] == [
        f"{TASK}/cail/seed-{x}" for x in ("1,3", 2)
    ]
    jobs[3].announce()
    groups, _ = pool(find_runs(tmp_path))
    assert {group.label: [run.config.seed for run in group.runs] for group in groups} == {
        "cail †": [2],
        "cail (batch_size=64) †": [0, 1, 3],
    }


def test_a_planned_run_starts_as_planned_unless_a_flag_disagrees(tmp_path, change_preset):
    (job,) = planned(tmp_path)
    job.folder.parent.mkdir(parents=True)
    job.announce()
    change_preset(batch_size=8, hidden_dim=8)
    assert configure(ASKED, job.folder) == planned(tmp_path)[0].config == job.config
    assert planned(tmp_path, batch_size="64")[0].config == job.config
    (again,) = planned(tmp_path, batch_size="16")
    assert (again.config.batch_size, again.config.hidden_dim, again.state()) == (16, 8, "new")


def test_a_sweep_plans_the_rendering_that_train_would_choose(tmp_path):
    frames = np.zeros((1, 6, 64, 64, 3), np.uint8)
    save_demos(Demos(TASK, 8, np.array([5]), frames=frames, renderer="raycast"), path := tmp_path / "a.npz")
    (job,) = plan([Arm("grounded")], [TASK], ["0"], "quick", {}, str(path), tmp_path)
    asked = {"method": "grounded", "task": TASK, "demos": path}
    assert job.config.shadows and configure(asked, job.folder) == job.config
    (job,) = plan([Arm("grounded", shadows=False)], [TASK], ["0"], "quick", {}, str(path), tmp_path, True)
    job.folder.parent.mkdir(parents=True)
    job.announce()
    assert configure(asked, job.folder, allow_gap=True) == job.config
    with pytest.raises(cail_jax.UserError, match="--allow-renderer-gap"):
        configure(asked, job.folder)


def test_a_sweep_plans_for_the_observation_that_its_offline_data_has(tmp_path):
    states, actions = np.zeros((1, 6, 3)), np.zeros((1, 5, 1))
    save_demos(Demos("", 1, np.array([5]), state=states, action=actions), path := tmp_path / "a.npz")
    (job,) = plan([Arm("bc")], ["gym:Pendulum-v1"], ["0"], "quick", {}, str(path), tmp_path)
    assert job.config.observation == "state"


def test_a_sweep_on_a_walker_still_matches_the_looks_of_frames(tmp_path):
    frames = np.zeros((1, 3, 42, 42, 3), np.uint8)
    demos = Demos("walker_walk", 2, np.array([2]), frames=frames, renderer="raycast")
    save_demos(demos, path := tmp_path / "a.npz")
    shipped, own = (
        plan([Arm("cail")], ["walker_walk"], ["0"], "quick", {}, x, tmp_path)[0] for x in ("", str(path))
    )
    assert (shipped.config.shadows, own.config.shadows, own.config.reflections) == (False, True, True)


def test_an_expert_keeps_its_config_and_only_its_own_command_takes_its_folder(tmp_path, monkeypatch, capsys):
    named = {"method": "drqv2", "preset": "expert", "task": TASK, "seed": 4}
    (tmp_path / "config.json").write_text(config_text(make_config(presets.expert_settings(TASK), named)))
    (tmp_path / "summary.json").write_text(json.dumps({"env_frames": 320_000, "wall_s": 1}))
    save_demos(load_demos(TASK), tmp_path / "demos.npz")
    monkeypatch.setitem(presets.EXPERT, "batch_size", 8)
    words = [f"--task={TASK}", f"--out={tmp_path}"]
    assert main(["expert", *words]) == 0
    assert "keeps the stored settings seed=4, batch_size=128" in capsys.readouterr().err
    assert main(["expert", *words, "--config.batch_size=8"]) == 2
    assert "batch_size '128', not '8'" in capsys.readouterr().err
    assert main(["train", "--method=drqv2", *words]) == 2
    assert "preset 'expert', not 'quick'" in capsys.readouterr().err
    assert read_config(tmp_path).batch_size == 128


@pytest.mark.parametrize("method", ["cail", "grounded", "ot"])
def test_fast_is_the_same_work_on_any_backend(method):
    mjx, host = (run_config(method, TASK, "fast", {"backend": name}) for name in ("mjx", "dm_control"))
    assert differences(mjx, host) == ["backend"]


def test_make_agent_takes_the_commands_preset_and_larger_images_do_not_take_its_longer_replay():
    agent = cail_jax.make_agent("cail", observation_shape=(3, 42, 42, 1), action_dim=6, task="walker_walk")
    usual = run_config("cail", "walker_walk", "quick")
    assert differences(agent.config, usual) == ["replay_agent_steps"]
    assert run_config("cail", "walker_walk", "quick", {"image_size": 84}).replay_agent_steps == 150_000


@pytest.mark.parametrize(("size", "held"), [(48, 330_000), (64, 330_000), (84, 150_000)])
def test_groundeds_replay_holds_its_run_unless_the_images_are_larger(size, held):
    assert run_config("grounded", "quadruped_run", "quick", {"image_size": size}).replay_agent_steps == held


def test_demonstrations_that_are_too_coarse_for_the_preset_name_the_flag_that_fits(tmp_path, capsys):
    save_demos(Demos("walker_walk", 4, np.array([5]), *np.zeros((2, 1, 6, 9))), path := tmp_path / "a.npz")
    words = ["train", "--method=cail", "--task=walker_walk", f"--demos={path}", f"--out={tmp_path / 'run'}"]
    assert main(words) == 2
    assert "set --config.action_repeat=4" in capsys.readouterr().err and not (tmp_path / "run").exists()
