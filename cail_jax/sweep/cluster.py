"""Runs jobs as a Slurm array, through submitit."""

import json
import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import submitit

from cail_jax.errors import UserError
from cail_jax.sweep.element import Launch
from cail_jax.sweep.plan import Endings, Job

RESOURCES: dict[str, Any] = {"gpus_per_node": 1, "cpus_per_task": 4, "mem_gb": 32, "timeout_min": 240}
_MOST_TIMEOUTS = 1000
# Other ways to ask for the same thing, which Slurm refuses beside the default.
_RIVALS = {
    "gpus_per_node": ("gres", "gpus_per_task"),
    "cpus_per_task": ("cpus_per_gpu",),
    "mem_gb": ("mem_per_cpu", "mem_per_gpu"),
}


def read_parameters(options: Sequence[str]) -> dict[str, Any]:
    """Returns submitit's parameters for KEY=VALUE options. A Slurm one may go without `slurm_`."""
    given: dict[str, Any] = {}
    for option in options:
        key, has_value, text = option.partition("=")
        if not has_value:
            raise UserError(f"--slurm takes KEY=VALUE, such as partition=gpu, not {option!r}")
        key = key.removeprefix("slurm_")
        given[key] = text.splitlines() if key in ("setup", "teardown", "srun_args") else _value(text)
    if not isinstance(given.get("time", 0), int):
        raise UserError("submitit counts time in whole minutes; give it as in --slurm timeout_min=720")
    # Submitit would write this flag with its value, which sbatch refuses.
    given["exclusive"] = given.get("exclusive") or None
    kept = {key: value for key, value in RESOURCES.items() if not given.keys() & _RIVALS.get(key, ())}
    return {
        key if key in (*RESOURCES, "name") else f"slurm_{key}": value
        for key, value in (
            {"name": "cail-jax", "additional_parameters": {"requeue": True}} | kept | given
        ).items()
    }


def _value(text: str) -> Any:
    """Submitit leaves out what is None."""
    if re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", text):
        return json.loads(text)
    return {"": None, "true": True, "false": False}.get(text.lower(), text)


def make_executor(cluster: str, parameters: dict[str, Any], folder: Path) -> submitit.AutoExecutor:
    """Returns submitit's executor for `slurm` or `local`, which keeps its files in a new part of `folder`.

    Submitit unpickles any result that it finds under a job's number, so it must see no earlier files.
    """
    try:
        executor = submitit.AutoExecutor(
            folder.resolve() / uuid.uuid4().hex,
            cluster=cluster,
            **{f"{cluster}_max_num_timeout": _MOST_TIMEOUTS},
        )
        executor.update_parameters(**parameters)
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise UserError(f"submitit refuses: {str(error).splitlines()[0]}") from None
    return executor


def run_as_array(jobs: Sequence[Job], executor: submitit.AutoExecutor) -> Endings:
    """Yields each job as it ends, with its exit status or its fate. The array outlives this process."""
    try:
        with executor.batch():
            submitted = {executor.submit(Launch(job.command, job.log.resolve())): job for job in jobs}
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"the array was refused: {error}") from None
    print(f"submitted {len(jobs)} runs, the first as job {next(iter(submitted)).job_id}", flush=True)
    for element in submitit.helpers.as_completed(list(submitted), poll_frequency=1):
        failure = element.exception()
        yield (
            submitted[element],
            f"{element.state}, see {element.paths.stderr}" if failure else element.result(),
        )
