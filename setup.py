"""The dependencies, which vary with the Python that installs them. Other metadata is in pyproject.toml."""

import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from setuptools import setup

DEPENDENCIES = [
    "av>=14.1",
    "brax>=0.14.2",
    "chex>=0.1.90",
    "dm_control>=1.0.54",
    "flatbuffers>=24",
    "flax>=0.12.8",
    "imageio>=2.39",
    "jax>=0.10.2",
    "matplotlib>=3.9",
    "ml_collections>=1.1",
    "mujoco>=4.2,<5",
    "mujoco-mjx>=4.2,<5",
    "numpy>=2",
    "optax>=0.2.9",
    "orbax-checkpoint>=0.12.13",
    "pillow>=10.4",
    "platformdirs>=4",
    "py-cpuinfo>=9",
    "scipy>=1.13",
    "submitit>=1.5",
    "tensorboard>=2.18",
    "tensorstore>=0.1.71",
    "tqdm>=4.66",
]
# dm_control requires these, but its suite imports neither. From these Pythons on they have no wheels, and
# their sources build only with Bazel or CMake. An empty package of the same name then meets the requirement.
NO_WHEEL_FROM = {"labmaze": (3, 13), "dm-tree": (3, 15)}


def is_installed(name: str) -> bool:
    """Returns whether the environment has the real package. pip hides it from `sys.path` during a build."""
    found = metadata.distributions(name=name, path=[sysconfig.get_path("platlib")])
    return any(not each.version.endswith("+empty") for each in found)


stand_ins = [
    f"{name} @ {(Path(__file__).resolve().parent / 'stand_ins' / name).as_uri()}"
    for name, python in NO_WHEEL_FROM.items()
    if sys.version_info >= python and not is_installed(name)
]
setup(install_requires=stand_ins + DEPENDENCIES)
