"""The sweep runner, with short programs in place of `cail-jax train`."""

import dataclasses
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from records import tables_of, write_run

from cail_jax.errors import Stopped, UserError
from cail_jax.sweep import cluster, script
from cail_jax.sweep.local import Slot, run_locally, slots_for
from cail_jax.sweep.plan import Job, share_programs
from cail_jax.sweep.script import Arm, Experiment, time_left

EXPERIMENT = Experiment("", [Arm("cail"), Arm("cail", temperature=1)], ["cartpole_swingup"])

# Saves and exits on SIGTERM, as training does, and ends well when it is started again.
PATIENT = """
import os, pathlib, signal, sys, time
folder = pathlib.Path(sys.argv[1])
if (folder / "saved").exists():
    sys.exit(0)
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), (folder / "saved").touch(), sys.exit(143)))
(folder / "parent").write_text(str(os.getppid()))
(folder / "own").write_text(str(os.getpid()))
(folder / "ready").touch()
time.sleep(600)
"""


def job(folder, code):
    folder.mkdir(parents=True, exist_ok=True)
    return Job(folder.name, folder, None, [sys.executable, "-c", code, str(folder)])


def wait_for(path):
    for _ in range(1200):
        if path.exists():
            return
        time.sleep(0.1)
    raise TimeoutError(path)


@pytest.mark.parametrize("flags", [[], ["--submit", "local"]])
def test_a_sweep_skips_what_is_finished_and_goes_on_past_a_failure(tmp_path, capsys, monkeypatch, flags):
    folder, real_plan = tmp_path / "cartpole_swingup/cail", script.plan
    write_run(folder / "seed-0", {1_000_000: 700}, seed=0)
    write_run(folder / "seed-2", {500_000: 1}, seed=2)

    def plan(*args):
        code = "import sys; print('tried'); sys.exit('out of memory' if sys.argv[1] == '1' else 0)"
        return [
            dataclasses.replace(job, command=[sys.executable, "-uc", code, str(job.config.seed)])
            for job in real_plan(*args)
        ]

    monkeypatch.setattr(script, "plan", plan)
    monkeypatch.setattr(script, "find_slots", lambda at_once: [Slot({}, [])])
    words = ["--out", str(tmp_path), "--only", "cail", "--seeds", "0", "1", "2", "2", *flags]
    assert EXPERIMENT.main([*words, "--dry-run"]) == 0
    assert capsys.readouterr().out.split()[:6:2] == ["finished", "new", "unfinished"]
    assert EXPERIMENT.main(words) == 1
    assert (
        "1 of 3 runs failed:\n  cartpole_swingup/cail/seed-1 (status 1): out of memory"
        in capsys.readouterr().err
    )
    assert sorted(path.name for path in folder.glob("*.log")) == ["seed-1.log", "seed-2.log"]
    assert tables_of(tmp_path / "report")["Returns"][1][6] == "700 (1 seed, 1 missing, 1 unfinished)"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--tasks pong", "unknown task"),
        ("--seeds 0 -1", "--seeds must be"),
        ("--preset slow", "quick, paper, fast"),
        ("--only gail", "unknown arm"),
        ("--config.batchsize=8", "Did you mean batch_size?"),
        ("--config.temperature=2", "varies temperature"),
        ("--only cail --config.temperature=2", "varies temperature"),
        ("--config.seed=1", "use --seeds"),
        ("--dry-run --tasks hopper_hop --demos cartpole_swingup", "are of 'cartpole_swingup'"),
        ("--dry-run --submit slurm --slurm time=12:00:00", "timeout_min"),
        ("--config.batch_size=8", "holds another run (batch_size '256', not '8')"),
        ("--seeds 1 --demos nowhere/{task}.npz", "nowhere/cartpole_swingup.npz"),
        ("--jobs 0", "--jobs must be"),
        ("--slurm partition=a", "add --submit"),
        ("--submit local --slurm partition", "KEY=VALUE"),
        ("--submit local --slurm partitoin=a", "partitoin"),
    ],
)
def test_a_mistake_exits_2_before_any_run_starts(tmp_path, capsys, words, message):
    write_run(tmp_path / "cartpole_swingup/cail/seed-0", {1_000_000: 700})
    assert EXPERIMENT.main(["--out", str(tmp_path), *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not [*tmp_path.rglob("*.log"), *tmp_path.rglob("*.plan.json")]


def test_a_tasks_settings_reach_its_runs_alone_and_yield_to_arms_and_flags(tmp_path, monkeypatch):
    own = {"finger_spin": {"total_frames": 50_000, "temperature": 0.5, "n_step": 2}}
    arms = [Arm("cail"), Arm("cail", temperature=1), Arm("gail_se")]
    experiment = Experiment("", arms, ["finger_spin", "walker_stand"], [0], "quick", task_settings=own)
    jobs = []
    monkeypatch.setattr(script, "_sweep", lambda planned, _: jobs.extend(planned))
    experiment.main(["--out", str(tmp_path), "--config.n_step=4"])
    assert [(job.config.total_frames, job.config.get("temperature"), job.config.n_step) for job in jobs] == [
        *[(50_000, temperature, 4) for temperature in (0.5, 1, None)],
        *[(256_000, temperature, 4) for temperature in (0.1, 1, None)],
    ]
    assert ["--config.total_frames=50000" in job.command for job in jobs] == [True] * 3 + [False] * 3


def test_a_tasks_setting_may_be_read_by_an_arm_that_was_not_chosen(tmp_path):
    own = {"finger_spin": {"temperature": 0.5}}
    experiment = Experiment("", [Arm("cail"), Arm("gail_se")], ["finger_spin"], [0], task_settings=own)
    assert experiment.main(["--out", str(tmp_path), "--only", "gail_se", "--dry-run"]) == 0


@pytest.mark.parametrize(
    ("own", "message"),
    [({"cartpole": {}}, "unknown task"), ({"finger_spin": {"batchsize": 8}}, "Did you mean batch_size?")],
)
def test_a_misspelt_setting_of_a_task_exits_2(tmp_path, capsys, own, message):
    experiment = dataclasses.replace(EXPERIMENT, task_settings=own)
    assert experiment.main(["--out", str(tmp_path), "--dry-run"]) == 2
    assert message in capsys.readouterr().err


def test_each_accelerator_or_share_of_the_cores_is_a_slot(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7")
    monkeypatch.delenv("TPU_VISIBLE_CHIPS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 4}, raising=False)
    assert slots_for("gpu", 2, None) == [Slot({"CUDA_VISIBLE_DEVICES": name}, []) for name in ("5", "GPU-7")]
    assert [slot.environment for slot in slots_for("tpu", 4, 2)] == [
        {"TPU_VISIBLE_CHIPS": chip, "TPU_PROCESS_BOUNDS": "1,1,1", "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1"}
        for chip in "01"
    ]
    assert [slot.cores for slot in slots_for("cpu", 4, None) + slots_for("cpu", 4, 2)] == [[], [2, 3], [4]]
    with pytest.raises(UserError, match="accelerators is 2"):
        slots_for("gpu", 2, 3)


def test_a_slot_has_one_run_at_a_time_and_all_are_used(tmp_path):
    code = f"""
import os, pathlib, time
held = pathlib.Path({str(tmp_path)!r}, os.environ["CHIP"])
held.mkdir(); time.sleep(0.3); held.rmdir()
print(held.name)
"""
    jobs = [job(tmp_path / str(i), code) for i in range(5)]
    endings = list(run_locally(jobs, [Slot({"CHIP": name}, []) for name in "ab"]))
    assert [status for _, status in endings] == [0] * 5
    assert {job.log.read_text() for job in jobs} == {"a\n", "b\n"}


def test_a_stopped_sweep_waits_for_its_runs_to_save_and_starts_no_more(tmp_path, monkeypatch):
    jobs = [job(tmp_path / name, PATIENT) for name in "ab"]

    def stop_once_ready(seconds):
        monkeypatch.undo()
        wait_for(tmp_path / "a/ready")
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(time, "sleep", stop_once_ready)
    with pytest.raises(Stopped):
        list(run_locally(jobs, [Slot({}, [])]))
    assert (tmp_path / "a/saved").exists() and not jobs[1].log.exists()


def test_an_element_of_the_array_saves_at_its_time_limit_and_is_queued_again(tmp_path):
    patient = job(tmp_path / "a", PATIENT)
    element = cluster.make_executor("local", cluster.read_parameters([]), tmp_path).submit(
        cluster.Launch(patient.command, patient.log)
    )
    wait_for(tmp_path / "a/ready")
    os.kill(int((tmp_path / "a/parent").read_text()), signal.SIGUSR2)
    assert element.result() == 0 and (tmp_path / "a/saved").exists()


def test_an_element_that_is_preempted_saves_and_leaves_no_result(tmp_path):
    patient = job(tmp_path / "a", PATIENT)
    element = cluster.make_executor("local", cluster.read_parameters([]), tmp_path).submit(
        cluster.Launch(patient.command, patient.log)
    )
    wait_for(tmp_path / "a/ready")
    parent, child = map(int, ((tmp_path / f"a/{name}").read_text() for name in ("parent", "own")))
    for process in (parent, child):
        os.kill(process, signal.SIGTERM)
    wait_for(tmp_path / "a/saved")
    time.sleep(1)
    assert not element.paths.result_pickle.exists()
    os.kill(parent, signal.SIGUSR2)
    assert element.result() == 0


def test_the_seeds_that_fit_an_accelerator_share_a_program(tmp_path):
    jobs = script.plan(EXPERIMENT.arms, ["cartpole_swingup"], range(5), "paper", {}, "", tmp_path)
    assert share_programs(jobs, None, 0) == jobs and len(share_programs(jobs, 5, 0)) == 2
    shared = share_programs(jobs, None, 20 * 10**9)
    assert [job.name.rpartition("/")[2] for job in shared] == ["seed-0,1,2"] * 2 + ["seed-3,4"] * 2
    assert shared[-1].command[-5:] == [
        "--config.temperature=1",
        f"--out={jobs[-1].folder.parent}",
        "--seeds",
        "3",
        "4",
    ]


@pytest.mark.parametrize(
    ("options", "resources"),
    [
        ("", "--gpus-per-node=1 --cpus-per-task=4 --mem=32GB"),
        (
            "gres=gpu:a100:1 mem_per_cpu=4G exclusive=false",
            "--gres=gpu:a100:1 --cpus-per-task=4 --mem-per-cpu=4G",
        ),
        (
            "gpus_per_node= cpus_per_task=8 mem_gb=1.5 exclusive=true",
            "--cpus-per-task=8 --mem=1536MB --exclusive",
        ),
    ],
)
def test_slurm_is_given_one_array_with_the_resources(tmp_path, monkeypatch, options, resources):
    for name, body in [("sbatch", f"cp $1 {tmp_path}/script; echo full >&2; exit 1"), ("srun", "")]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    usual = ["partition=a100", "timeout_min=30", "array_parallelism=2", "setup=module load cuda"]
    parameters = cluster.read_parameters(usual + options.split())
    jobs = [job(tmp_path / name, "") for name in "abc"]
    with pytest.raises(UserError, match="refused: full"):
        list(cluster.run_as_array(jobs, cluster.make_executor("slurm", parameters, tmp_path / "logs")))
    wanted = ["--array=0-2%2", "--partition=a100", "--time=30", "--requeue"]
    text = (tmp_path / "script").read_text()
    assert {"module load cuda", *(f"#SBATCH {flag}" for flag in wanted)} <= set(text.splitlines())
    assert set(re.findall(r"#SBATCH (--(?:g|cpus|mem|excl).*)", text)) == set(resources.split())


def test_planning_takes_no_accelerator_from_the_runs(tmp_path):
    code = (
        "from jax._src import xla_bridge; from cail_jax.sweep.script import Arm, Experiment;"
        "Experiment('', [Arm('cail')], ['walker_walk']).main(['--out', 'a', '--dry-run']);"
        "assert not xla_bridge.backends_are_initialized()"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("done", "at_once", "told"),
    [(1, 1, ", about 09:00 left"), (1, 4, ", about 03:00 left"), (8, 4, ", about 00:30 left"), (10, 4, "")],
)
def test_the_time_left_counts_rounds_of_runs(done, at_once, told):
    assert time_left(60, done, 10, at_once) == told
