"""The one table from a method's name to its file."""

import functools
from pathlib import Path

from cail_jax.errors import UserError, lookup
from cail_jax.methods import bc, cail, drqv2, gail, gcbc, grounded, ot, patchail, pcil, rot, td_infonce
from cail_jax.methods.method import Method
from cail_jax.scripts import digest_script, is_script, run_script

METHODS: dict[str, Method] = {
    "cail": cail.method,
    "cail_uncalibrated": cail.uncalibrated,
    "gail": gail.method,
    "gail_se": gail.shared_encoder,
    "pcil": pcil.method,
    "patchail": patchail.method,
    "ot": ot.method,
    "rot": rot.method,
    "grounded": grounded.method,
    "bc": bc.method,
    "drqv2": drqv2.method,
    "td_infonce": td_infonce.method,
    "mc_infonce": td_infonce.monte_carlo,
    "contrastive_rl": td_infonce.monte_carlo_classifier,
    "c_learning": td_infonce.td_classifier,
    "gcbc": gcbc.method,
}
GOAL_METHODS = [name for name, method in METHODS.items() if method.needs.goals]
REFERENCE_METHOD = "cail"
"""The method of the paper that reports compare with."""
PRESETS_FOR_A_FILE = ("patchail", REFERENCE_METHOD)
"""The methods whose presets, each over the one before, a report takes for those of a method's file."""
EXPERT_METHOD = "drqv2"
"""The method that trains experts."""


def get_method(name: str) -> Method:
    """Returns the method of that name, or runs the file at that path for its own."""
    if not is_script(name):
        try:
            return lookup("method", name, METHODS)
        except UserError as error:
            raise UserError(f"{error}; or give METHOD.py") from None
    return _from_file(path := locate_method(name), digest_script(Path(path)))


def locate_method(name: str) -> str:
    """Returns a method's name as it is, or its file's absolute path, which a run stores."""
    if not is_script(name):
        return name
    if not (path := Path(name).expanduser().resolve()).is_file():
        raise UserError(f"no method file at {path}; check the path, or if it has moved, a run's config.json")
    return str(path)


def method_name(name: str) -> str:
    """Returns what to call a method: for a file, its name without the folder."""
    return Path(name).name if is_script(name) else name


@functools.lru_cache(maxsize=4)
def _from_file(path: str, digest: str) -> Method:
    """Runs a method's file. The digest is part of the cache's key, so a changed file runs again."""
    if not isinstance(method := run_script(path).get("method"), Method):
        raise UserError(f"{path} must set `method` to a cail_jax.methods.Method; see docs/methods.md")
    return method
