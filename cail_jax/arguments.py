"""What the `cail-jax` command and the experiment scripts share: `--config` flags and exit statuses."""

import errno
import re
import sys
from collections.abc import Callable

import jax

from cail_jax.errors import Stopped, UserError, one_line
from cail_jax.logs import messages_on_stderr
from cail_jax.runs.migrate import explaining_removed_fields

OWN_FLAGS = ("method", "task", "preset", "seed", "demos")
SETTINGS_HELP = (
    "--config.FIELD=VALUE sets any field that `cail-jax list` shows or a method's file adds, such as "
    "--config.total_frames=1024000."
)


def take_settings(words: list[str], flags: dict[str, str] | None = None) -> tuple[dict[str, str], list[str]]:
    """Returns the values of `--config.FIELD=VALUE` and `--config.FIELD VALUE` by field, and the other words.

    `flags` names those of `OWN_FLAGS` that the command spells otherwise.
    """
    settings, others, remaining = {}, [], iter(words)
    for word in remaining:
        if not word.startswith("--config."):
            others.append(word)
            continue
        name, has_value, value = word.removeprefix("--config.").partition("=")
        if name in OWN_FLAGS:
            raise UserError(f"{name} has a flag of its own; use --{(flags or {}).get(name, name)}")
        settings[name] = value if has_value else next(remaining, "")
    return settings, others


def exit_status(program: str, work: Callable[[], int | None]) -> int:
    """Runs a command's `work` with messages on stderr, and returns its exit status.

    A user's mistake or a signal ends it with one line that starts with `program`, and no traceback.
    """
    try:
        with messages_on_stderr(), explaining_removed_fields():
            return work() or 0
    except (UserError, OSError) as error:
        message, status = f"error: {error}", 2
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            message += "; make room, then run the same command. Any earlier checkpoint is intact"
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and not re.search(
            "RESOURCE_EXHAUSTED|Out of memory", str(error)
        ):
            raise
        message = f"error: out of memory ({one_line(error)}); lower batch_size, the widths or image_size"
        status = 2
    except Stopped as stop:
        message, status = str(stop), stop.exit_status
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    print(f"{program}: {message}", file=sys.stderr)
    return status
