"""Runs jobs as a Slurm array, through submitit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import submitit

from cail_jax.sweep.element import Launch
from cail_jax.sweep.plan import Endings, Job
from cail_jax.types import UserError

RESOURCES: dict[str, Any] = {"gpus_per_node": 1, "cpus_per_task": 4, "mem_gb": 32, "timeout_min": 240}


def make_executor(cluster: str, options: Sequence[str], folder: Path) -> submitit.AutoExecutor:
    """`options` are submitit's parameters as KEY=VALUE. Those of Slurm alone may go without `slurm_`."""
    parameters = RESOURCES | {"name": "cail-jax"}
    for option in options:
        key, has_value, value = option.partition("=")
        if not has_value:
            raise UserError(f"--slurm takes KEY=VALUE, such as partition=gpu, not {option!r}")
        key = key if key in parameters or key.startswith("slurm_") else f"slurm_{key}"
        parameters[key] = (
            int(value) if value.isdecimal() else value.splitlines() if key == "slurm_setup" else value
        )
    try:
        executor = submitit.AutoExecutor(folder.resolve(), cluster=cluster)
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
