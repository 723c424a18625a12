"""What a run without a reward leaves, and its uses: `score`, `load_reward`, `load_encoder` and `--init`."""

import dataclasses
import json
import shutil

import imageio.v3 as iio
import jax
import numpy as np
import pytest
import toy
from records import tables_of

import cail_jax
from cail_jax.cli import main
from cail_jax.demos.drawing import with_frames
from cail_jax.demos.format import Demos, save_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.methods import METHODS, Setup, Steps
from cail_jax.pictures import curves
from cail_jax.render.camera import Camera, to_grey
from cail_jax.runs import illustrate, imitation_score
from cail_jax.runs.checkpoint import load_as_stored, load_weights
from cail_jax.runs.folder import read_config, read_rows, read_spec, read_summary

QPOS = 0.9 + 0.02 * np.random.default_rng(0).normal(size=(3, 21, 1))
DEMOS = Demos("puck", 50, np.array([20, 20, 12]), QPOS)


def words(out, demos, method="gail_se", **settings):
    settings = toy.read_by(method, toy.CONFIG) | {"total_frames": 6000} | settings
    model = toy.PUCK.replace(".py", ".xml")
    return [
        "train",
        f"--method={method}",
        f"--task={model}",
        f"--demos={demos}",
        f"--out={out}",
        *toy.flags(settings),
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has all of its pictures."""
    folder = tmp_path_factory.mktemp("learned")
    save_demos(DEMOS, folder / "demos.npz")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(curves, "plot_returns", toy.PICTURES[curves, "plot_returns"])
        patch.setattr(illustrate, "film", toy.PICTURES[illustrate, "film"])
        assert main(words(folder / "run", folder / "demos.npz")) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def frames():
    environment = open_environment(toy.PUCK, Camera(12, 1, False, False), "raycast")
    return with_frames(DEMOS, environment).frames[0]


def told(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def scores_of(run):
    return {row["env_frames"]: row["imitation_score"] for row in read_rows(run) if "eval_return" in row}


def test_a_run_without_a_reward_shows_its_score_everywhere(run, capsys):
    scores, summary = scores_of(run), read_summary(run)
    assert list(scores) == [2000, 4000, 6000] and summary["imitation_score"] == scores[6000] < 0.7
    assert summary["eval_return"] is None and main(words(run, run.parent / "demos.npz")) == 0
    assert f"imitation score {scores[6000]:.2f}" in capsys.readouterr().out.splitlines()[-1]
    assert told(capsys, "eval", run)["imitation_score"] == pytest.approx(scores[6000], abs=1e-3)
    assert all(len(iio.imread(run / f"videos/{at}.mp4", plugin="pyav")) == 81 for at in scores)
    assert iio.imread(run / "learning_curve.png").std() > 0
    assert iio.imread(run / "comparison.png").shape[0] == 4 * 98
    assert main(["report", str(run), "--out", str(run.parent / "report")]) == 0
    (_, row) = tables_of(run.parent / "report")["Imitation and success"]
    assert row[2] == f"{scores[6000]:.2f} (1 seed)" and (run.parent / "report/frames.png").exists()


def test_the_best_checkpoint_is_that_of_the_highest_score_across_a_stop(run, tmp_path, monkeypatch, capsys):
    given, policies = iter([0.2, 0.6, 0.4]), []

    def score(self, state, episodes):
        policies.append(state.ddpg.actor)
        return np.array([next(given)])

    monkeypatch.setattr(imitation_score.Scorer, "__call__", score)
    with toy.stopped_at(4500):
        assert main(words(tmp_path, run.parent / "demos.npz")) == 143
    assert main(words(tmp_path, run.parent / "demos.npz")) == 0 and "--best" in capsys.readouterr().out
    summary = read_summary(tmp_path)
    assert (summary["best_env_frames"], summary["best_imitation_score"]) == (4000, 0.6)
    seen = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)
    assert cail_jax.load_policy(tmp_path, best=True)(seen) != cail_jax.load_policy(tmp_path)(seen)
    like = jax.eval_shape(lambda: agent_of(run)[0].policy(agent_of(run)[1]))
    kept, _ = load_weights(tmp_path, "policy", like, best=True)
    assert jax.tree.all(jax.tree.map(np.array_equal, kept["actor"], policies[1]))


def agent_of(run):
    agent = METHODS["gail_se"].agent(Setup(read_config(run), read_spec(run)))
    return agent, load_weights(run, "agent", jax.eval_shape(agent.init, jax.random.PRNGKey(0)))[0]


def test_the_reward_and_the_encoder_are_the_agents_own_on_frames_of_any_size(run, frames):
    (agent, state), grey = agent_of(run), to_grey(frames)
    stacks = np.array([[grey[max(t - lag, 0)] for lag in (2, 1, 0)] for t in range(len(grey))])
    large = frames.repeat(3, axis=1).repeat(2, axis=2)
    expected = agent.reward(state, Steps(stacks[:-1], None, stacks[1:]))
    np.testing.assert_allclose(cail_jax.load_reward(run)(large), expected, rtol=1e-5)
    encoder, features = (
        cail_jax.load_encoder(run),
        agent.actor_critic.encoder.features(state.ddpg.encoder, stacks),
    )
    np.testing.assert_allclose(encoder(large), features, atol=1e-5)
    np.testing.assert_allclose(encoder(large[None, :3]), features[2:3], atol=1e-5)
    for function, wrong in [
        (encoder, large[None, :2]),
        (encoder, large / 255),
        (encoder, [large[0], frames[0]]),
        (cail_jax.load_reward(run), large[:1]),
    ]:
        with pytest.raises(cail_jax.UserError):
            function(wrong)


def test_score_gives_each_episode_its_reward_and_its_score(run, frames, tmp_path, capsys):
    own = told(capsys, "score", run, run.parent / "demos.npz", "--plot", tmp_path / "a.png")
    assert own["imitation_score"] == pytest.approx(1) and iio.imread(tmp_path / "a.png").std() > 0
    assert own["episodes"][0]["reward_mean"] == pytest.approx(cail_jax.load_reward(run)(frames).mean())
    assert own["reward_mean"] == pytest.approx(np.mean([each["reward_mean"] for each in own["episodes"]]))
    mixed = dataclasses.replace(DEMOS, task="other", qpos=QPOS * [[[1.01]], [[-1]], [[0]]])
    save_demos(mixed, tmp_path / "mixed.npz")
    near, *far = (
        x["imitation_score"] for x in told(capsys, "score", run, tmp_path / "mixed.npz")["episodes"]
    )
    assert near > 0.7 > max(far) and (run / "score.png").exists()
    for flags, message in [
        ([tmp_path / "no.npz"], "no.npz"),
        (["walker_walk"], "columns"),
        (["x", "--plot=a.jpg"], ".png"),
    ]:
        assert main(["score", str(run), *map(str, flags)]) == 2 and message in capsys.readouterr().err


def test_demonstrations_are_found_from_any_folder_and_the_reward_outlives_them(run, tmp_path, capsys):
    copy, demos = shutil.copytree(run, tmp_path / "run"), run.parent / "demos.npz"
    config = json.loads((copy / "config.json").read_text()) | {"demos": "demos.npz"}
    (copy / "config.json").write_text(json.dumps(config))
    assert told(capsys, "score", copy, demos)["imitation_score"] == pytest.approx(1)
    (copy / "provenance.json").unlink()
    found = told(capsys, "score", copy, demos)
    assert found["imitation_score"] is None and found["reward_mean"] > 0
    shutil.rmtree(copy / "checkpoints/6000/agent")
    assert told(capsys, "eval", copy)["imitation_score"] is None


def test_a_transport_reward_scores_whole_episodes(run, frames, tmp_path):
    assert (
        main(words(tmp_path, run.parent / "demos.npz", "ot", total_frames=3000, transport_iterations=5)) == 0
    )
    reward = cail_jax.load_reward(tmp_path)
    assert reward(frames).shape == (20,) and 0 >= reward(frames).sum() > reward(frames[:, :, ::-1]).sum()


def test_init_takes_the_weights_and_nothing_else(run, tmp_path, capsys):
    demos, before = run.parent / "demos.npz", load_as_stored(run, "agent")
    assert main([*words(tmp_path / "a", demos, total_frames=1000), "--init", str(run), "--seed=5"]) == 0
    summary, after = read_summary(tmp_path / "a"), load_as_stored(tmp_path / "a", "agent")
    assert (summary["env_frames"], summary["updates"]) == (1000, 0) and after.keys() == before.keys()
    for names, value in after.items():
        is_optimisers = any(name.endswith("moments") for name in names)
        assert not value.any() if is_optimisers else np.array_equal(value, before[names]), names
    assert any(value.any() for names, value in before.items() if "actor_moments" in names)
    for source, settings, message in [
        (run, {"hidden_dim": 8}, "does not fit"),
        (tmp_path, {}, "not a run folder"),
    ]:
        assert main([*words(tmp_path / "b", demos, **settings), "--init", str(source)]) == 2
        assert message in capsys.readouterr().err and not (tmp_path / "b").exists()


def test_init_takes_a_policy_into_another_method(run, tmp_path, caplog):
    save_demos(dataclasses.replace(DEMOS, action=np.zeros((3, 20, 1))), tmp_path / "demos.npz")
    command = words(tmp_path / "a", tmp_path / "demos.npz", "bc", total_frames=100, learning_rate=1e-20)
    assert main([*command, "--init", str(run / "best")]) == 0 and "absl" not in caplog.text
    theirs, ours = load_as_stored(run, "policy", best=True), load_as_stored(tmp_path / "a", "policy")
    assert all(np.allclose(ours[names], value) for names, value in theirs.items())
    with pytest.raises(cail_jax.UserError, match="learns no reward"):
        cail_jax.load_reward(tmp_path / "a")
