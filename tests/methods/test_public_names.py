"""A method's file, built in or an example, needs only public names."""

import ast
import importlib
from pathlib import Path

import jax
import numpy as np
import pytest
from probe import SIZE, probe_agent, probe_config

from cail_jax import methods
from cail_jax.methods import Clock

EXAMPLES = Path(__file__).parents[2] / "examples"
VARIANT = EXAMPLES / "cail_variant.py"
PUBLIC = {f"cail_jax.{name}" for name in ("methods", "losses", "networks", "augment", "replay")}
BUILT_IN = sorted(
    path
    for path in Path(methods.__file__).parent.glob("*.py")
    if path.stem not in ("__init__", "configs", "method", "registry")
)


@pytest.mark.parametrize("path", [*BUILT_IN, VARIANT, EXAMPLES / "own_method.py"], ids=lambda path: path.stem)
def test_a_methods_file_imports_only_public_names_and_reads_no_private_attribute(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert not [name for name in imported if name.startswith("cail_jax")]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        assert not node.level
        if node.module.startswith("cail_jax"):
            assert node.module in PUBLIC
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    assert {node.attr for node in attributes if node.attr.startswith("_")} <= {*own, "_replace"}


def test_the_variant_of_cail_is_short_and_changes_only_the_unsupervised_term():
    assert len(VARIANT.read_text().splitlines()) < 40
    config = probe_config(str(VARIANT), redundancy_weight=0.5)
    assert config.projection_input == probe_config("cail").projection_input == "features"
    variant, cail = probe_agent(config), probe_agent(probe_config("cail"))

    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 16, 3))
    correlation = np.corrcoef(a.T, b.T)[:3, 3:]
    on, off = np.sum((np.diag(correlation) - 1) ** 2), np.sum(correlation[~np.eye(3, dtype=bool)] ** 2)
    found = jax.jit(variant.reward_model.unsupervised_loss)(a, b)
    assert found == pytest.approx((on + 0.5 * off) / 3, rel=1e-3)

    key, clock = jax.random.PRNGKey(0), Clock(0, 0, 0.0)
    like = jax.eval_shape(variant.init, key)
    state = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), like)
    params = state.reward_model.params | {"encoder": state.ddpg.encoder}
    seen = rng.integers(0, 256, (2, 4, 2, SIZE, SIZE, 1), np.uint8)
    ours, theirs = jax.jit(lambda *args: [x.reward_model.loss(*args)[1] for x in (variant, cail)])(
        params, key, *seen, clock
    )
    assert [name for name in ours if not np.isclose(ours[name], theirs[name])] == ["unsup_loss"]
