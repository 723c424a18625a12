"""The manual's code and tables."""

import re
import statistics
from pathlib import Path

import numpy as np
import probe

from cail_jax import losses
from cail_jax.arguments import OWN_FLAGS
from cail_jax.config.fields import as_text
from cail_jax.config.presets import PRESETS, SCHEDULES, Pace
from cail_jax.demos.format import load_demos
from cail_jax.envs.tasks import TASKS
from cail_jax.methods import METHODS
from cail_jax.methods.configs import DEFAULTS, SCHEMA, differences, run_config
from cail_jax.methods.td_infonce import GOAL_BENCHMARKS, GOAL_PRESETS
from cail_jax.reports.paper import FRAMES, find
from cail_jax.reports.runs import find_runs
from cail_jax.reports.tables import bootstrap_interval, interquartile_mean
from cail_jax.runs.folder import read_config, read_rows
from cail_jax.runs.render_options import RENDER_OPTIONS
from docs import config_tables
from experiments import ablation, other_looks, score

ROOT = Path(__file__).parent.parent


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def results(title):
    return page("docs/results.md").split(f"\n## {title}\n")[1].split("\n## ")[0]


def test_the_readmes_example_runs():
    (code,) = re.findall(r"```python\n(.*?)```", page("README.md"), re.DOTALL)
    scope = {}
    exec(code, scope)
    assert len(code.splitlines()) <= 10
    assert scope["value"] > 0 and np.isfinite(scope["grads"]).all() and scope["grads"].any()


def test_the_manuals_demonstration_file_opens(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", page("docs/formats.md"), re.DOTALL)
    episodes = [np.arange(3.0)[:, None], np.arange(5.0)[:, None]]
    monkeypatch.chdir(tmp_path)
    exec(code, {"episodes": episodes})
    np.testing.assert_array_equal(load_demos("mine.npz").rows("qpos"), np.vstack(episodes))


def test_the_manuals_methods_are_the_example_files():
    for name in ("own_method", "cail_variant"):
        assert f"```python\n{page(f'examples/{name}.py')}```" in page("docs/methods.md")


def test_the_manual_gives_every_method_its_settings():
    rows = re.findall(r"^\| `(\w+)` \|[^|]+\|([^|]+)\|$", page("docs/methods.md"), re.MULTILINE)
    rows += re.findall(r"^\| `(\w+)` \|[^|]+\| `[^|]+\|([^|]+)\|$", page("docs/goals.md"), re.MULTILINE)
    assert {
        method: {name: SCHEMA.checked(name, value) for name, value in re.findall(r"(\w+)=([\w.]+)", sets)}
        for method, sets in rows
    } == {name: method.settings for name, method in METHODS.items()}


def test_the_manuals_tables_have_every_field_and_are_current():
    text = page("docs/config.md")
    assert text == config_tables.with_tables(text), "run python docs/config_tables.py"
    names = re.findall(r"^\| `(\w+)` \|", text.partition("\n## The run")[2], re.MULTILINE)
    assert sorted(names) == sorted(DEFAULTS.keys() - set(OWN_FLAGS))
    assert "| `alpha_start` | 0.3 | | `cail` | The chance that" in text


def test_the_manuals_comparison_is_that_of_the_kept_runs_at_todays_preset():
    def spread(values):
        mean = f"{statistics.mean(values):.0f}"
        return f"{mean} ± {statistics.stdev(values):.0f}" if len(values) > 1 else mean

    runs, section = find_runs(ROOT / "experiments/results"), results("The methods compared")
    for method in set(probe.GOALLESS) - {"grounded"}:
        own = [run for run in runs if (run.config.method, run.config.task) == (method, "cartpole_swingup")]
        usual = run_config(method, "cartpole_swingup", "quick")
        assert all(set(differences(run.config, usual)) <= {"seed"} for run in own)
        assert [run.config.seed for run in own] == list(range(len(own)))
        final = [run.summary["eval_return"] for run in own]
        half = [row["eval_return"] for run in own for row in run.evaluations if row["env_frames"] == 480_000]
        (row,) = re.findall(rf"^\| `{method}` \| (.*) \|$", section, re.MULTILINE)
        each, mean, _, halfway, _, minutes = row.split(" | ")
        assert (each, mean) == (", ".join(f"{value:.0f}" for value in final), spread(final))
        assert halfway == spread(final if method == "bc" else half)
        timed = own[3:] if method == "cail" else own  # Its first three seeds ran on another processor.
        assert int(minutes) == round(statistics.median(run.summary["wall_s"] for run in timed) / 60)


def test_the_manuals_ablation_is_the_kept_runs_at_todays_preset():
    runs, experiment = find_runs(ROOT / "experiments/ablated"), ablation.EXPERIMENT
    for arm in experiment.arms:
        own = [
            [run for run in runs if (run.config.method, run.config.task) == (arm.method, task)]
            for task in experiment.tasks
        ]
        cells = [f"`{arm.method}`"]
        for task, seeds in zip(experiment.tasks, own, strict=True):
            usual = run_config(arm.method, task, "quick", arm.settings, experiment.task_settings[task])
            assert usual.total_frames == 48_000 * usual.action_repeat
            assert all(set(differences(run.config, usual)) <= {"seed"} for run in seeds)
            assert [run.config.seed for run in seeds] == list(experiment.seeds)
            final = [run.summary["eval_return"] for run in seeds]
            cells.append(f"{statistics.mean(final):.0f} ({', '.join(f'{value:.0f}' for value in final)})")
        shares = [
            [run.summary["eval_return"] / run.summary["expert_return"] for run in seeds] for seeds in own
        ]
        low, high = bootstrap_interval(shares)
        cells.append(f"{interquartile_mean(shares):.2f} [{low:.2f}, {high:.2f}]")
        cells.append(f"{statistics.median(run.summary['wall_s'] for seeds in own for run in seeds) / 60:.1f}")
        assert f"| {' | '.join(cells)} |" in results("The ablation")


def test_the_manuals_cail_is_the_kept_runs_at_todays_preset():
    runs = find_runs(ROOT / "experiments/results")
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", results("CAIL"), re.MULTILINE))
    assert rows.keys() == TASKS.keys()
    for task, row in rows.items():
        usual = run_config("cail", task, "quick")
        own = [run for run in runs if set(differences(run.config, usual)) <= {"seed"}]
        assert [run.config.seed for run in own] == list(range(len(own)))
        final, expert = [run.summary["eval_return"] for run in own], load_demos(task).returns().mean()
        assert row.split(" | ")[:-1] == [
            f"{expert:.0f}",
            each := ", ".join(f"{value:.0f}" for value in final),
            f"{statistics.mean(final) / expert:.0%}",
            f"{usual.total_frames // 1000}K",
            f"{statistics.mean(run.summary['wall_s'] for run in own) / 60:.1f}",
            *(f"{find(task, 'cail', 'shift', at).mean:.0f}" for at in FRAMES),
        ]
        assert f"| `{task}` | {expert:.0f} | {each} |" in page("README.md")


def test_the_manuals_returns_on_a_gpu_are_the_kept_runs_at_todays_preset():
    for task in TASKS:
        folder = ROOT / "experiments/gpu/fast" / task
        usual = run_config("cail", task, "fast", {"compute_dtype": "bfloat16"})
        assert differences(read_config(folder), usual) == []
        last = read_rows(folder)[-1]
        frames = " of ".join(
            f"{x}K" for x in sorted({last["env_frames"] // 1000, usual.total_frames // 1000})
        )
        share = last["eval_return"] / load_demos(task).returns().mean()
        assert f"| `{task}` | {last['eval_return']:.0f} | {share:.0%} | {frames} |" in results("On an H100")


def test_the_manuals_reduced_paper_preset_is_the_kept_runs():
    section, rows = results("The paper preset"), set()
    sizes = dict(re.findall(r"--config\.(\w+)=([\w.,]+)", section))
    for run in find_runs(ROOT / "experiments/reduced"):
        x = run.config
        if x.observation == "pixels":
            rates = dict.fromkeys(["learning_rate", "disc_learning_rate"], x.learning_rate)
            given = sizes | rates | {"total_frames": x.total_frames}
            usual = run_config(x.method, x.task, "paper", {key: given[key] for key in given if key in x})
            assert set(differences(x, usual)) <= {"seed", "eval_episodes"}
        rows.add(
            f"| `{x.method}` | `{x.task}` | {x.observation} | {x.seed} | {x.total_frames // 1000}K "
            f"| {x.learning_rate} | {x.get('penalty_at', 'n/a')} | {x.pre_tanh_penalty} "
            f"| {run.summary['eval_return']:.0f} |"
        )
    assert rows and rows == set(re.findall(r"^\| `.*", section, re.MULTILINE))


def paces_in(section):
    """Each task's action repeat, discount and length, as a table of the manual writes them."""
    rows = re.findall(r"^\| (`.*) \| (\d) \| ([\d.]+) \| ([\d,]+) \|$", section, re.MULTILINE)
    return {task: values for tasks, *values in rows for task in re.findall(r"`(\w+)`", tasks)}


def test_the_manual_gives_each_task_its_pace():
    given = paces_in(page("docs/config.md").split("\n## Presets\n")[1].split("\n#")[0])
    configs = {task: run_config("cail", task, "quick") for task in TASKS}
    assert given == {
        task: [str(x.action_repeat), str(x.discount), f"{x.total_frames:,}"] for task, x in configs.items()
    }


def test_the_manuals_nine_tasks_are_the_kept_runs_at_todays_preset():
    runs = [run for run in find_runs(ROOT / "experiments/results") if run.config.method == "grounded"]
    section = results("The nine tasks")
    for task in TASKS:
        own = [run for run in runs if run.config.task == task and not run.config.demos]
        usual = run_config("grounded", task, "quick")
        assert all(set(differences(run.config, usual)) <= {"seed"} for run in own)
        assert [run.config.seed for run in own] == list(range(len(own)))
        final, expert = [run.summary["eval_return"] for run in own], load_demos(task).returns().mean()
        row = re.search(rf"^\| `{task}` \| (.*) \|$", section, re.MULTILINE)[1].replace("*", "").split(" | ")
        assert row[:5] == [
            ", ".join(f"{value:.0f}" for value in final),
            f"{expert:.0f}",
            f"{statistics.mean(final) / expert:.0%}",
            f"{usual.total_frames // 1000}K",
            f"{statistics.median(run.summary['wall_s'] for run in own) / 60:.1f}",
        ]
        assert re.search(
            rf"^\| `{task}` .* \| {statistics.mean(final):.0f} \|$", results("CAIL"), re.MULTILINE
        )


def unexplained(config, usual):
    """The fields in which a run of `grounded` differs from `usual`, but for the changelog's former values."""
    former = "".join(re.findall(r"^\| [\d, to]+ \| `grounded`.*$", page("CHANGELOG.md"), re.MULTILINE))
    values = {(name, SCHEMA.checked(name, x)) for name, x in re.findall(r"`(\w+)=([\w.]+)`", former)}
    return {name for name in differences(config, usual) if (name, config[name]) not in values} - {*SCHEDULES}


def test_the_manuals_other_looks_and_scores_are_the_kept_runs():
    kept, finals = ROOT / "experiments/video", {}
    for run in find_runs(kept / "looks"):
        arm = other_looks.ARMS[run.config.task]
        usual = run_config(arm.method, run.config.task, "quick", arm.settings, {"random_looks": True})
        assert unexplained(run.config, usual) <= {"seed", "demos", "replay_agent_steps"}
        assert run.config.replay_agent_steps >= usual.replay_agent_steps
        finals.setdefault(run.config.task, []).append(f"{run.summary['eval_return']:.0f}")
    rows = re.findall(r"^\| `(\w+)` \| ([\d, ]+) \|", results("Video of another look"), re.MULTILINE)
    assert finals and {task: each.split(", ") for task, each in rows} == finals
    (today,) = find_runs(kept / "today")
    usual = run_config("grounded", "walker_walk", "quick", {"random_looks": True})
    assert differences(today.config, usual) == ["demos"]
    assert f"It returns {today.summary['eval_return']:.0f} as well" in results("Video of another look")
    for study in score.STUDIES:
        figures = " | ".join(f"{value:.2f}" for value in score.correlations(study, kept).values())
        assert figures in results("The imitation score")


def test_the_manuals_walker_from_frames_is_the_kept_runs():
    runs = find_runs(ROOT / "experiments/results/walker_walk/grounded+frames")
    usual = run_config("grounded", "walker_walk", "quick")
    assert all(set(differences(run.config, usual)) <= {"seed", "demos", *RENDER_OPTIONS} for run in runs)
    final = [run.summary["eval_return"] for run in runs]
    share = statistics.mean(final) / load_demos("walker_walk").returns().mean()
    assert "returns {:.0f}, {:.0f} and {:.0f}, which is {:.0%}".format(*final, share) in results(
        "The nine tasks"
    )


def test_the_manuals_goal_results_are_those_of_the_kept_runs_at_todays_preset():
    runs = [run for run in find_runs(ROOT / "experiments/results") if run.config.method not in probe.GOALLESS]
    rates, text = {}, page("docs/goals.md")
    for run in runs:
        config = run.config
        usual = run_config(config.method, config.task, "quick", {"observation": config.observation})
        paced = run_config(config.method, config.task, "quick", {x: config[x] for x in Pace._fields})
        fitted = {name for name in SCHEDULES if config[name] == paced[name]}
        for name in (
            set(differences(config, usual))
            - fitted
            - {"seed", "demos", "picture", "keyframe", "shift_actions"}
        ):
            assert f"{name}={as_text(config[name]).lower()}" in text.partition("\n## Results")[2]
        rates.setdefault(run.folder.parts[-3:-1], []).append(f"{100 * run.summary['success_rate']:.0f}")
    rows = re.findall(r"^\| `([\w-]+)` \| `([\w+=]+)` \| ([\d, ]+) \|", text, re.MULTILINE)
    assert rates and {(task, method): each.split(", ") for task, method, each in rows} == rates


def test_the_manual_gives_grounded_one_recipe_and_each_task_its_pace():
    section = page("docs/config.md").split("\n### grounded\n")[1].split("\n#")[0]
    fields = re.findall(r"`(\w+)=([\w.]+)`", section.partition("\n|")[0])
    recipe = {name: SCHEMA.checked(name, value) for name, value in fields}
    paces = paces_in(section)
    assert paces.keys() == {*TASKS, "arm_push"}
    paces |= {"slider.xml": paces["walker_walk"], "dmc:cheetah_run": paces["cheetah_run"]}
    for task, values in paces.items():
        repeat, discount, frames = (float(value.replace(",", "")) for value in values)
        own = {"action_repeat": repeat, "discount": discount, "total_frames": frames}
        random_steps = 2000 if task in ("cartpole_swingup", "walker_stand") else 4000
        own |= {"random_agent_steps": random_steps, "warmup_frames": random_steps * repeat}
        own |= {"noise_agent_steps": frames / repeat * 3 / 5}
        own |= {"eval_every_frames": frames // 6, "log_every_frames": frames // 30}
        own |= {"replay_agent_steps": max(round(1.1 * frames / repeat), 150_000)}
        for preset in ("quick", "fast"):
            assert METHODS["grounded"].presets(preset, task, {}) == PRESETS[preset] | recipe | own


def test_the_manual_gives_the_goal_presets():
    rows = dict(re.findall(r"^\| `(paper|quick)` \|(.*)\|$", page("docs/goals.md"), re.MULTILINE))
    paper, quick = (
        {name: SCHEMA.checked(name, value) for name, value in re.findall(r"(\w+)=([\w.]+)", rows[preset])}
        for preset in ("paper", "quick")
    )
    sight = {name: value for name, value in PRESETS["quick"].items() if re.match("encoder|image|grey", name)}
    assert (paper, paper | quick | sight) == (GOAL_PRESETS["paper"], GOAL_PRESETS["quick"])
    rows = re.findall(r"^\| `([\w-]+)` \| `(quick|fast)` \|(.*)\|$", page("docs/goals.md"), re.MULTILINE)
    assert {
        (preset, start): {
            name: SCHEMA.checked(name, value) for name, value in re.findall(r"(\w+)=([\w.]+)", sets)
        }
        for start, preset, sets in rows
    } == GOAL_BENCHMARKS


def test_the_manual_lists_every_public_loss():
    assert sorted(re.findall(r"^\| `(\w+)\(", page("docs/losses.md"), re.MULTILINE)) == losses.__all__
