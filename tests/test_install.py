"""The lock file, and what setup.py requires on each Python."""

import runpy
import sys
import sysconfig
import tomllib
from pathlib import Path
from unittest import mock

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
MINORS = range(11, 16)
LINES = [line for line in (ROOT / "requirements.lock").read_text().splitlines() if not line.startswith("#")]


def required(minor, site):
    setuptools = mock.Mock()
    with (
        mock.patch.dict(sys.modules, setuptools=setuptools),
        mock.patch.object(sysconfig, "get_path", lambda name: str(site)),
        mock.patch.object(sys, "version_info", (3, minor, 0)),
    ):
        runpy.run_path(str(ROOT / "setup.py"))
    return [Requirement(line) for line in setuptools.setup.call_args.kwargs["install_requires"]]


def stand_ins(minor, site):
    return [each.name for each in required(minor, site) if each.url]


def locked(machine):
    pins = [pin for pin in map(Requirement, LINES) if pin.marker.evaluate(machine)]
    assert len({pin.name for pin in pins}) == len(pins)
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}


def machine(minor, platform="linux"):
    return {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0", "sys_platform": platform}


@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize("minor", MINORS)
def test_the_lock_meets_every_requirement(tmp_path, minor, platform):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    others = [Requirement(line) for name in extras.keys() - {"data"} for line in extras[name]]
    versions = locked(here := machine(minor, platform))
    for each in required(minor, tmp_path) + others:
        is_locked = not each.url and each.name not in ("cail-jax", "torch")  # Its extra pins PyTorch.
        if is_locked and (not each.marker or each.marker.evaluate(here)):
            version = versions.get(canonicalize_name(each.name))
            assert version and version in each.specifier, f"run make lock for {each}"


def test_the_lock_names_no_host_or_path():
    assert not [line for line in LINES if "/" in line or line.startswith("-")]


def test_the_manual_gives_the_locked_versions():
    text, usual = (ROOT / "docs/commands.md").read_text("utf-8"), locked(machine(11))
    assert f"jax {usual['jax']} and MuJoCo {usual['mujoco']}" in text
    assert f"Python 3.15 gets jax {locked(machine(15))['jax']}" in text


def test_an_empty_package_stands_in_only_where_there_is_no_wheel(tmp_path):
    expected = [[], [], ["labmaze"], ["labmaze"], ["labmaze", "dm-tree"]]
    assert [stand_ins(minor, tmp_path) for minor in MINORS] == expected
    for name in expected[-1]:
        project = tomllib.loads((ROOT / "stand_ins" / name / "pyproject.toml").read_text())["project"]
        assert (project["name"], project["version"]) == (name, "0+empty")


@pytest.mark.parametrize(("version", "expected"), [("1.0.6", []), ("0+empty", ["labmaze"])])
def test_a_real_package_is_not_replaced(tmp_path, version, expected):
    (folder := tmp_path / f"labmaze-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: labmaze\nVersion: {version}\n")
    assert stand_ins(13, tmp_path) == expected
