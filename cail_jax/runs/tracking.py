"""Copies a run's rows to Weights & Biases."""

import uuid
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax.envs.catalog import short_name
from cail_jax.errors import UserError, from_extra, one_line
from cail_jax.files import write_whole
from cail_jax.methods.configs import shown_name
from cail_jax.runs.folder import Row


def library() -> Any:
    return from_extra("wandb", "wandb", "--wandb")


class Tracker:
    """A run that is continued goes on under the same id. Its seeds are one group."""

    def __init__(self, folder: Path, config: ConfigDict) -> None:
        wandb, group = library(), f"{shown_name(config)} {short_name(config.task)}"
        if not (name := folder / "wandb" / "id").exists():
            write_whole(name, uuid.uuid4().hex)
        try:
            self._run = wandb.init(
                project=config.wandb,
                id=name.read_text(encoding="utf-8"),
                name=f"{group} seed {config.seed}",
                group=group,
                config=config.to_dict(),
                dir=folder,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off"),
            )
        except wandb.Error as error:
            raise UserError(
                f"Weights & Biases refuses ({one_line(error)}); mend that, or leave out --wandb"
            ) from None
        # Its own steps may never go back, but a run that is continued repeats the frames since its last save.
        self._run.define_metric("*", step_metric="env_frames")

    def log(self, row: Row) -> None:
        self._run.log({name: value for name, value in row.items() if value is not None})

    def summarise(self, summary: Row) -> None:
        self._run.summary.update(summary)

    def close(self) -> None:
        self._run.finish()
