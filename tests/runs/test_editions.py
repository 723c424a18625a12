"""A run keeps the presets and the shipped demonstrations that it began with."""

import hashlib
import itertools
import json

import numpy as np
import pytest
from records import tables_of, write_run

import cail_jax
from cail_jax.cli import main
from cail_jax.config.fields import changed
from cail_jax.demos.format import Demos, load_demos, save_demos
from cail_jax.methods.configs import differences, run_config
from cail_jax.reports.groups import pool
from cail_jax.reports.runs import find_runs
from cail_jax.runs import dataset
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.configure import configure
from cail_jax.runs.folder import config_text, plan_of, read_config
from cail_jax.runs.writer import check_usable
from cail_jax.sweep.plan import Arm, plan
from experiments import table1

TASK = "finger_spin"
FIRST_FINGER = "34e59270c21ab6aa"


def as_the_first_release_wrote(folder):
    stored = json.loads((folder / "config.json").read_text())
    for name in (
        "edition",
        "encoder",
        "encoder_widths",
        "critic_input",
        "early_expert_share",
        "estimate_weight",
    ):
        del stored[name]
    (folder / "config.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("demos", ["", TASK])
def test_a_stopped_run_goes_on_with_its_own_demonstrations_and_a_new_one_takes_todays(
    tmp_path, monkeypatch, demos
):
    seen = []

    def stop(found, *_):
        seen.append(hashlib.sha256(found.qpos.tobytes()).hexdigest()[:16])
        raise KeyboardInterrupt

    monkeypatch.setattr(dataset, "check_fit", stop)
    write_run(tmp_path / "old", {1000: 1}, task=TASK, preset="quick", demos=demos, edition=1)
    as_the_first_release_wrote(tmp_path / "old")
    for name in ("old", "new"):
        assert (
            main(["train", "--method=cail", f"--task={TASK}", f"--demos={demos}", f"--out={tmp_path / name}"])
            == 130
        )
    with pytest.raises(KeyboardInterrupt):
        cail_jax.train({"method": "cail", "task": TASK, "demos": demos, "out": tmp_path / "old"})
    assert seen[0] == seen[2] == FIRST_FINGER != seen[1]
    assert [round(load_demos(TASK, edition).returns().mean()) for edition in (1, 2)] == [884, 975]


def test_a_report_parts_editions_only_where_the_demonstrations_differ(tmp_path, capsys):
    for task in (TASK, "walker_walk"):
        for seed in (0, 1):
            write_run(tmp_path / f"{task}/cail/seed-{seed}", {1_000_000: 500}, task=task, seed=seed)
        as_the_first_release_wrote(tmp_path / f"{task}/cail/seed-0")
    assert main(["report", str(tmp_path)]) == 0
    assert [(row[1], row[6]) for row in tables_of(tmp_path / "report")["Returns"][1:]] == [
        ("cail", "500 (1 seed)"),
        ("cail (edition=1)", "500 (1 seed)"),
        ("cail", "500 ± 0 (2 seeds)"),
    ]
    words = ["--out", str(tmp_path), "--tasks", TASK, "--only", "cail", "--seeds", "0", "1", "2", "--dry-run"]
    assert table1.EXPERIMENT.main(words) == 0 and "2 finished, 1 to do" in capsys.readouterr().out
    *_, new = plan([Arm("cail")], [TASK], ["0", "1", "2"], "paper", {}, "", tmp_path)
    assert new.config.edition == 1 and "--config.edition=1" in new.command
    for edition in (1, 2):
        config = run_config("cail", "walker_walk", "paper", {"edition": edition})
        check_usable(tmp_path / "walker_walk/cail/seed-0", config)


def test_a_sweep_of_the_first_release_keeps_one_label_for_a_method(tmp_path):
    for task in (TASK, "walker_walk"):
        write_run(tmp_path / task, {1_000_000: 400}, task=task)
        as_the_first_release_wrote(tmp_path / task)
    assert main(["report", str(tmp_path)]) == 0
    (row,) = tables_of(tmp_path / "report")["Share of the expert's return"][1:]
    assert (row[0], row[-1]) == ("cail", "0.50 (2 seeds on 2 tasks)")


def test_a_sweep_holds_its_runs_to_the_looks_that_it_planned(tmp_path):
    (job,) = plan([Arm("grounded")], [TASK], ["0"], "quick", {}, "frames.npz", tmp_path)
    assert {"--config.shadows=false", "--config.reflections=false"} <= set(job.command)


def test_a_walkers_run_keeps_the_preset_that_it_began_with(tmp_path):
    for edition in (3, 4):
        write_run(
            tmp_path / f"{edition}", {256_000: 500}, task="walker_walk", preset="quick", edition=edition
        )
    old, new = (configure("cail", "walker_walk", "quick", {}, [tmp_path / name], False) for name in "34")
    assert (old.action_repeat, old.total_frames, old.discount, old.shadows) == (2, 256_000, 0.98, True)
    assert (new.action_repeat, new.edition) == (4, 4)
    assert main(["report", str(tmp_path)]) == 0
    assert [row[1] for row in tables_of(tmp_path / "report")["Returns"][1:]] == [
        "cail (edition=3) †",
        "cail (edition=5) †",
    ]


@pytest.mark.parametrize(
    ("task", "before", "now"),
    [
        ("finger_spin", (2, 256_000, 3, 50), (2, 160_000, 1, 50)),
        ("walker_stand", (4, 256_000, 3, 50), (2, 320_000, 4, 96)),
        ("walker_walk", (4, 896_000, 3, 50), (2, 1_024_000, 4, 96)),
    ],
)
def test_a_run_from_pixels_alone_keeps_the_pace_and_the_weights_that_it_began_with(
    tmp_path, task, before, now
):
    write_run(tmp_path / "old", {1000: 1}, task=task, preset="quick", edition=5)
    old, new = (configure("cail", task, "quick", {}, [tmp_path / name], False) for name in ("old", "new"))
    assert [(c.action_repeat, c.total_frames, c.n_step, c.trunk_dim) for c in (old, new)] == [before, now]
    assert (old.unsup_weight, new.unsup_weight) == (1, 0.1)


@pytest.mark.parametrize(
    ("task", "frames", "replay"),
    [
        ("finger_spin", (300_000, 600_000), (150_000, 150_000)),
        ("cheetah_run", (720_000, 900_000), (360_000, 450_000)),
        ("walker_run", (600_000, 900_000), (150_000, 150_000)),
        ("walker_stand", (120_000, 120_000), (150_000, 150_000)),
        ("walker_walk", (240_000, 240_000), (150_000, 150_000)),
    ],
)
def test_a_grounded_run_keeps_the_length_that_it_began_with(tmp_path, task, frames, replay):
    write_run(tmp_path / "old", {1000: 1}, "grounded", task=task, preset="quick", edition=5)
    old, new = (configure("grounded", task, "quick", {}, [tmp_path / name], False) for name in ("old", "new"))
    assert (old.total_frames, new.total_frames) == frames
    assert (old.replay_agent_steps, new.replay_agent_steps) == replay
    lengths = {"total_frames", "eval_every_frames", "noise_agent_steps", "replay_agent_steps"}
    assert set(differences(old, new)) <= {"edition", *(lengths if frames[0] != frames[1] else ())}


@pytest.mark.parametrize(
    ("repeat", "settings", "wanted"),
    [(4, {}, (5, 4)), (2, {}, (6, 2)), (4, {"action_repeat": 8}, (6, 8)), (4, {"edition": 6}, (6, 2))],
)
def test_a_walkers_file_of_every_fourth_frame_still_trains_without_a_flag(tmp_path, repeat, settings, wanted):
    save_demos(Demos("walker_walk", repeat, np.array([5]), *np.zeros((2, 1, 6, 9))), tmp_path / "a.npz")
    task, demos = "walker_walk", str(tmp_path / "a.npz")
    alone = configure("cail", task, "quick", settings | {"demos": demos}, [tmp_path / "run"], False)
    job, other = plan(
        [Arm("cail"), Arm("drqv2")], [task], ["0"], "quick", settings, demos, tmp_path / "sweep"
    )
    assert (alone.edition, alone.action_repeat) == (job.config.edition, job.config.action_repeat) == wanted
    assert other.config.edition == job.config.edition


def test_a_later_preset_neither_reshapes_a_programs_agent_nor_triples_the_memory_of_larger_images():
    old, new = (
        cail_jax.make_agent(
            "cail", observation_shape=(3, 42, 42, 1), action_dim=6, task="walker_walk", **more
        ).config
        for more in ({}, {"edition": 6})
    )
    assert [(config.trunk_dim, config.n_step) for config in (old, new)] == [(50, 3), (96, 4)]
    assert run_config("cail", "walker_walk", "quick", {"image_size": 84}).replay_agent_steps == 150_000


@pytest.mark.parametrize(
    ("task", "frames", "discount", "state_dim"),
    [
        ("finger_spin", 240_000, 0.97, 7),
        ("cheetah_run", 360_000, 0.99, 17),
        ("walker_run", 360_000, 0.97, 24),
        ("quadruped_run", 480_000, 0.97, 78),
    ],
)
def test_a_grounded_run_keeps_the_preset_and_the_state_that_it_began_with(
    tmp_path, task, frames, discount, state_dim
):
    write_run(tmp_path / "old", {1000: 1}, "grounded", task=task, preset="quick", edition=4)
    old, new = (configure("grounded", task, "quick", {}, [tmp_path / name], False) for name in ("old", "new"))
    assert (old.total_frames, old.discount, old.n_step, old.penalty_weight) == (frames, discount, 3, 1)
    assert (old.noise_end, old.final_learning_rate_scale, old.estimate_weight) == (0.2, 0.2, 3)
    assert make_environment(old).state_dim == state_dim and new.penalty_weight > 1


@pytest.mark.parametrize(
    ("method", "task", "preset", "settings", "groups"),
    [
        ("grounded", "cheetah_run", "quick", {}, 2),
        ("grounded", "dmc:cheetah_run", "quick", {}, 2),
        ("grounded", "cheetah_run", "fast", {}, 1),
        ("grounded", "cheetah_run", "paper", {}, 1),
        ("grounded", "hopper_stand", "quick", {}, 1),
        ("cail", "quadruped_run", "paper", {"critic_input": "state"}, 2),
        ("cail", "quadruped_run", "quick", {}, 1),
    ],
)
def test_a_report_parts_the_runs_whose_preset_or_state_an_edition_changed(
    tmp_path, method, task, preset, settings, groups
):
    for edition in (4, 5):
        own = settings | {"task": task, "preset": preset, "edition": edition, "seed": edition}
        write_run(tmp_path / f"{edition}", {1000: 1}, method, **own)
    assert len(pool(find_runs(tmp_path))[0]) == groups


@pytest.mark.parametrize("edition", [3, 4])
def test_the_runs_of_one_edition_keep_one_label_though_a_later_one_changed_some(tmp_path, edition):
    for method, task in itertools.product(["cail", "grounded"], ["cheetah_run", "walker_walk"]):
        write_run(tmp_path / task / method, {1000: 1}, method, task=task, preset="quick", edition=edition)
    assert {group.label for group in pool(find_runs(tmp_path))[0]} == {"cail †", "grounded [own state] †"}


def test_a_run_that_an_earlier_release_planned_starts_in_that_edition(tmp_path):
    def planned(**settings):
        return plan([Arm("grounded")], ["cheetah_run"], ["0"], "quick", settings, "", tmp_path)[0]

    job = planned(edition="4")
    job.folder.parent.mkdir(parents=True)
    plan_of(job.folder).write_text(config_text(job.config))
    queued = configure("grounded", "cheetah_run", "quick", {}, [job.folder], False)
    assert planned().config.total_frames == queued.total_frames == 360_000
    assert planned(edition="5").config.total_frames == 720_000


def test_a_run_does_not_go_on_under_an_edition_that_rounds_differently(tmp_path):
    write_run(tmp_path / "run", {1_000_000: 500}, edition=3)
    check_usable(tmp_path / "run", new := changed(read_config(tmp_path / "run"), edition=4))
    with pytest.raises(cail_jax.UserError, match="edition '3', not '4'"):
        check_usable(tmp_path / "run", changed(new, total_frames=2 * new.total_frames), may_grow=True)
    (tmp_path / "run/summary.json").unlink()
    with pytest.raises(cail_jax.UserError, match="edition '3', not '4'"):
        check_usable(tmp_path / "run", new)


def test_a_sweep_on_a_walker_still_matches_the_looks_of_frames(tmp_path):
    shipped, own = (
        plan([Arm("cail")], ["walker_walk"], ["0"], "quick", {}, x, tmp_path)[0] for x in ("", "a.npz")
    )
    assert (shipped.config.shadows, own.config.shadows, own.config.reflections) == (False, True, True)
