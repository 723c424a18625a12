"""Reports over folders whose figures can be worked out by hand."""

import csv
import html.parser
import itertools
import json
import re
import shutil
import statistics
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from probe import probe_agent, probe_config
from records import tables_of, write_run

from cail_jax.cli import main
from cail_jax.methods.configs import run_config
from cail_jax.networks.convolutional import ConvEncoder
from cail_jax.reports import formats, paper
from cail_jax.reports.gradcam import grad_cam, spread
from cail_jax.reports.runs import find_runs
from cail_jax.reports.tables import bootstrap_interval, interquartile_mean
from cail_jax.runs.folder import config_text
from cail_jax.types import Steps

HALF, WHOLE, DASH = 500_000, 1_000_000, "\N{EN DASH}"


def report(folder):
    assert main(["report", str(folder)]) == 0
    return tables_of(folder / "report")


def test_only_finished_runs_of_one_config_are_pooled(tmp_path):
    for seed, (half, whole) in enumerate([(100, 700), (200, 800), (600, 900)]):
        write_run(tmp_path / f"a/{seed}", {480_000: 1, HALF: half, 510_000: 2, WHOLE: whole}, seed=seed)
    write_run(tmp_path / "stopped", {HALF: 9999}, seed=3)
    write_run(tmp_path / "torn", {HALF: 9999, WHOLE: 9999}, seed=4)
    (tmp_path / "torn/summary.json").write_text("{")
    (tmp_path / "later.plan.json").write_text(
        config_text(run_config("cail", "cartpole_swingup", "paper", {"seed": 5}))
    )
    shutil.copytree(tmp_path / "a/0", tmp_path / "copy")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    write_run(tmp_path / "faster", {HALF: 300, WHOLE: 400}, learning_rate=1e-3)
    write_run(tmp_path / "small", {512_000: 500, 768_000: 600}, preset="quick")
    write_run(tmp_path / "cloned", {HALF: 1, WHOLE: 250}, "bc")
    tables, others = report(tmp_path), "1 damaged, 1 duplicate, 1 missing, 1 unfinished"
    final = f"800 ± 100 (3 seeds, {others})"
    assert [row[1:7] for row in tables["Returns"][1:]] == [
        ["cail (preset=paper)", f"300 ± 265 (3 seeds, {others})", "838 ± 4", final, "837 ± 23", final],
        [
            "cail (preset=quick) †",
            *("500 (1 seed)", "838 ± 4", f"{DASH} (0 seeds, 1 too short)", "837 ± 23", "600 (1 seed)"),
        ],
        [
            "cail (preset=paper, learning_rate=0.001) †",
            *("300 (1 seed)", "838 ± 4", "400 (1 seed)", "837 ± 23", "400 (1 seed)"),
        ],
        ["bc (preset=paper)", "250 (1 seed)", "521 ± 120", "250 (1 seed)", "521 ± 120", "250 (1 seed)"],
    ]
    assert [row[:2] for row in tables["Runs left out"][1:]] == [
        ["copy", "duplicate"],
        ["later", "missing"],
        ["stopped", "unfinished"],
        ["torn", "damaged"],
    ]
    assert tables["Time and memory"][-1][2:] == ["H", "16.7 (1 seed)", "1,000 (1 seed)", "500 (1 seed)"]
    first = next(csv.DictReader((tmp_path / "report/returns.csv").read_text().splitlines()))
    assert float(first["std"]) == pytest.approx(statistics.stdev([100, 200, 600]))
    assert [first[name] for name in ("frames", "seeds", "mean", "paper_mean", "comparable")] == [
        *("500000", "3", "300.0", "838.0", "true")
    ]
    assert not any(title.startswith("Table") for title in tables)


def test_the_papers_tables_take_each_run_by_its_augmentation(tmp_path):
    runs = [
        ("gail_se", "hopper_stand", {}, 110),
        ("gail_se", "hopper_stand", {"disc_augmentation": "shift"}, 120),
        ("cail", "hopper_stand", {}, 130),
        ("cail", "hopper_stand", {"alpha_start": 0.9, "alpha_end": 0.9}, 140),
        ("cail", "hopper_stand", {"disc_augmentation": "crop"}, 150),
        ("cail", "walker_walk", {"hidden_dim": 8}, 160),
    ]
    for method, task, settings, value in runs:
        write_run(tmp_path / str(value), {HALF: value, WHOLE: value + 1}, method, task, **settings)
    tables = report(tmp_path)
    assert tables["Table 2, at 500K frames"] == [
        ["task", "", "gail_se, none", "gail_se, shift", "cail, shift"],
        ["hopper_stand", "here", "110 (1 seed)", "120 (1 seed)", "130 (1 seed)"],
        ["", "paper", "270", "206 ± 89", "541 ± 305"],
        ["walker_walk", "here", "no run", "no run", "160 (1 seed) †"],
        ["", "paper", "268", "200 ± 5", "463 ± 126"],
    ]
    quoted = {row[2]: (row[3], row[5]) for row in tables["Returns"]}
    assert quoted["140 (1 seed)"] == (DASH, DASH) and quoted["150 (1 seed)"] == (DASH, "755 ± 71")
    assert quoted["120 (1 seed)"] == ("206 ± 89", "676 ± 130")
    header, hopper, walker = tables["Figure 6, the final return of cail by alpha"]
    assert header == ["task", "0.9", "0.3 to 0.5"] and walker == ["walker_walk", "no run", "161 (1 seed) †"]
    assert hopper[1:] == ["141 (1 seed)", "cail: 131 (1 seed); cail (disc_augmentation=crop): 151 (1 seed)"]


def test_other_demonstrations_are_another_method_on_the_same_tasks(tmp_path):
    for task in ("hopper_hop", "walker_run"):
        write_run(tmp_path / task / "a", {WHOLE: 800}, task=task)
        write_run(tmp_path / task / "b", {WHOLE: 80}, task=task, demos=f"/few/{task}.npz")
    assert [(row[0], row[-1]) for row in report(tmp_path)["Share of the expert's return"][1:]] == [
        ("cail", "1.00 (2 seeds on 2 tasks)"),
        ("cail (demos=/few/{task}.npz) †", "0.10 (2 seeds on 2 tasks)"),
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_the_latex_compiles_and_fits_the_page(tmp_path):
    for method in ("gail", "gail_se", "pcil", "cail_uncalibrated", "cail", "bc"):
        for seed in range(3):
            write_run(tmp_path / f"{method}{seed}", {WHOLE - (seed == 2): 300 * seed}, method, seed=seed)
    write_run(tmp_path / "odd", {WHOLE: 5}, "mine", "/a/[*] <a>&b|c $\\frac_x$ 50% #{ü}^~ 猫.xml")
    assert "Table 1, at 1M frames" in report(tmp_path)
    command = ["pdflatex", "-halt-on-error", "report.tex"]
    log = subprocess.run(command, cwd=tmp_path / "report", input=b"", capture_output=True).stdout
    assert b"Output written" in log and b"Overfull" not in log


def test_the_papers_figures_are_whole():
    assert [sum(row.table == table for row in paper.printed()) for table in (1, 2, 3)] == [
        9 * 7 * 2,
        6 * 3,
        9,
    ]


def test_each_return_is_divided_by_its_own_expert_before_the_quartiles_are_cut(tmp_path):
    tasks = {"hopper_hop": (100, [0, 20, 30, 90]), "walker_run": (1000, [100, 400, 500, 1200])}
    for task, (expert, values) in tasks.items():
        for seed, value in enumerate(values):
            summary = {"expert_return": expert}
            write_run(tmp_path / f"{task}{seed}", {WHOLE: value}, task=task, summary=summary, seed=seed)
    write_run(tmp_path / "own", {WHOLE: 5}, task="/a/own.xml", summary={"expert_return": None})
    _, half, whole, final = report(tmp_path)["Share of the expert's return"][1]
    assert half == f"{DASH} (0 seeds, 9 not evaluated)" and whole == final
    assert re.fullmatch(r"0\.35 \[0\.\d\d, 0\.\d\d\] \(8 seeds on 2 tasks, 1 without an expert\)", final)


def test_tasks_are_pooled_over_their_lengths_until_a_task_has_two(tmp_path):
    def shares():
        return [(row[0], row[-1]) for row in report(tmp_path)["Share of the expert's return"][1:]]

    for task, frames, value in [("hopper_hop", 8000, 200), ("walker_run", 4000, 600)]:
        for method, scale in [("gail", 0.5), ("cail", 1)]:
            write_run(tmp_path / task / method, {frames: value * scale}, method, task, total_frames=frames)
    assert sorted(shares()) == [
        ("cail †", "0.50 (2 seeds on 2 tasks)"),
        ("gail †", "0.25 (2 seeds on 2 tasks)"),
    ]
    write_run(tmp_path / "longer", {8000: 800}, "cail", "walker_run", total_frames=8000)
    assert sorted(share for label, share in shares() if label.startswith("cail")) == [
        "0.62 (2 seeds on 2 tasks)",
        "0.75 (1 seed on 1 task)",
    ]


def middle_half(scores):
    cut = len(scores) // 4
    return statistics.mean(sorted(scores)[cut : len(scores) - cut])


@given(st.lists(st.lists(st.floats(-2, 2), min_size=1, max_size=6), min_size=1, max_size=4))
def test_the_interquartile_mean_is_that_of_the_middle_half(strata):
    assert interquartile_mean(strata) == pytest.approx(middle_half([*itertools.chain(*strata)]), abs=1e-9)


def test_the_interval_is_that_of_every_stratified_resample():
    strata = [[0.1, 0.2, 0.6], [0.5, 0.9, 1.0]]
    resamples = itertools.product(*(scores for scores in strata for _ in scores))
    exact = np.percentile([middle_half(resample) for resample in resamples], [2.5, 97.5])
    assert bootstrap_interval(strata) == pytest.approx(exact, abs=0.026)
    assert bootstrap_interval([[0, 0], [1, 1]]) == (0.5, 0.5), "resampling across tasks would give (0, 1)"
    assert bootstrap_interval([[0, 1], [1]]) is None


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_the_page_stands_alone(tmp_path):
    name = "=1+1 <script>a&b|c $\\frac_x$ 50% #{ü} [d](e)"
    write_run(tmp_path / "run", {WHOLE: 5}, "mine", f"/a/{name}.xml")
    assert report(tmp_path)["Returns"][1][0] == r"=1+1 \<script\>a\&b\|c \$\\frac_x\$ 50% #{ü} \[d](e)"
    page, latex, table = (
        (tmp_path / "report" / file).read_text(encoding="utf-8")
        for file in ("report.html", "report.tex", "returns.csv")
    )
    page = Page(page)
    assert name in page.texts and "script" not in page.tags
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 2
    assert (
        r"=1+1 \textless{}script\textgreater{}a\&b\textbar{}c "
        r"\$\textbackslash{}frac\_x\$ 50\% \#\{ü\} {[}d{]}(e) &"
    ) in latex
    assert next(csv.DictReader(table.splitlines()))["task"] == f"'{name}"


@given(st.text())
def test_no_text_breaks_out_of_its_cell(text):
    document = formats.Document("", [], [formats.Table("", "", ["a", "b"], [[text, "end"]], 1)])
    row = formats.as_markdown(document).splitlines()[-1]
    assert re.sub(r"\\.", "", row).count("|") == 3
    (row,) = (line for line in formats.as_latex(document).splitlines() if line.endswith(r"& end \\"))
    assert re.findall(r"[&%#^~_]", re.sub(r"\\.", "", row)) == ["&"]
    assert Page(formats.as_html(document)).tags == Page(formats.as_html(document._replace(title="a"))).tags
    _, (cell, number) = csv.reader(formats.as_csv([{"a": text, "b": -1}]).splitlines())
    assert not cell.strip().startswith(tuple("=+-@")) and number == "-1"


@pytest.mark.parametrize(
    ("file", "change", "state"),
    [
        ("metrics.jsonl", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n", "finished"),
        ("metrics.jsonl", lambda text: text.strip(), "finished"),
        ("config.json", lambda text: text.decode().encode("utf-16"), "finished"),
        ("metrics.jsonl", lambda text: text[:-9], "damaged"),
        ("metrics.jsonl", lambda text: b"[]\n" + text, "damaged"),
        ("metrics.jsonl", lambda text: text.replace(b": 7}", b": NaN}"), "damaged"),
        ("summary.json", lambda text: text.replace(b": 800", b': "800"'), "damaged"),
        ("config.json", lambda text: b"", "damaged"),
        ("config.json", lambda text: json.dumps({"model_type": "bert"}).encode(), "damaged"),
    ],
)
def test_a_file_is_read_as_users_save_it_or_its_run_is_left_out(tmp_path, file, change, state):
    write_run(tmp_path / "run", {HALF: 7, WHOLE: 8})
    (tmp_path / "run" / file).write_bytes(change((tmp_path / "run" / file).read_bytes()))
    (run,) = find_runs(tmp_path)
    assert run.state == state
    assert [row["eval_return"] for row in run.evaluations] == [7, 8] * (state == "finished")


def test_a_folder_without_runs_is_a_mistake(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == main(["report", str(tmp_path / "nowhere")]) == 2
    assert re.search("no run under.*\n.*not a folder", capsys.readouterr().err) and not list(
        tmp_path.iterdir()
    )


def test_a_report_runs_no_task_file(tmp_path):
    (tmp_path / "task.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    write_run(tmp_path / "run", {WHOLE: 5}, task=str(tmp_path / "task.py"))
    (tmp_path / "run/checkpoints/5").mkdir(parents=True)
    assert "is code" in report(tmp_path)["Without Grad-CAM"][1][2] and not (tmp_path / "ran").exists()


def test_grad_cam_of_a_linear_score_has_a_closed_form():
    rng = np.random.default_rng(0)
    activations, weights = rng.normal(size=(2, 3, 3, 4)), rng.normal(size=(3, 3, 4))
    maps = grad_cam(jnp.asarray(activations), lambda x: jnp.sum(x * weights, axis=(1, 2, 3)))
    np.testing.assert_allclose(maps, np.maximum((activations * weights).sum(axis=-1), 0), atol=1e-5)


def test_grad_cam_shows_a_place_that_raises_the_score_where_all_others_lower_it():
    maps = grad_cam(jnp.ones((1, 2, 2, 1)), lambda x: 2 * x[:, 0, 1, 0] - x.sum(axis=(1, 2, 3)))
    assert maps.tolist() == [[[0, 1], [0, 0]]]


def test_a_unit_is_drawn_at_the_middle_of_the_pixels_that_it_reads():
    encoder, observation = (
        ConvEncoder((1, 1), (3, 3), (2, 2), False),
        np.full((1, 1, 19, 19, 1), 255, np.uint8),
    )
    x = encoder.inputs(observation)
    params = jax.tree.map(lambda w: np.ones(w.shape), jax.eval_shape(encoder.init, jax.random.key(0), x))
    read = np.argwhere(
        jax.jit(jax.grad(lambda x: encoder.apply(params, x).reshape(4, 4)[1, 2]))(x)[0, :, :, 0]
    )
    layer = encoder.last_layer(params, observation, jnp.sum)
    drawn = spread(jnp.zeros((1, 4, 4)).at[0, 1, 2].set(5), 19, layer.first, layer.step)[0]
    assert np.argwhere(drawn == 1).tolist() == [read.mean(axis=0).tolist()]


@pytest.mark.parametrize("method", ["cail", "gail", "pcil", "patchail"])
def test_the_score_of_the_last_layer_is_the_reward_and_depends_on_it(method):
    agent = probe_agent(probe_config(method))
    rng = np.random.default_rng(0)
    prior, following = rng.integers(0, 256, (2, 3, 2, 12, 12, 1), np.uint8)
    state, steps = jax.eval_shape(agent.init, jax.random.key(0)), Steps(prior, next_observation=following)

    @jax.jit
    def scores(state):
        layer = agent.last_layer(state, steps)
        return agent.reward(state, steps), *(layer.score(k * layer.activations**k) for k in (1, 2))

    reward, same, other = scores(jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), state))
    np.testing.assert_allclose(same, reward, rtol=1e-4)
    assert np.all(same != other)


def test_the_curves_are_also_vector_figures_of_a_columns_width_and_a_table(tmp_path, monkeypatch):
    for seed in (0, 1):
        write_run(tmp_path / str(seed), {500_000: 100 + seed, 1_000_000: 700 + seed}, seed=seed)
    legends, legend = [], Figure.legend
    monkeypatch.setattr(
        Figure, "legend", lambda own, *a, **k: legends.append([*a[1]]) or legend(own, *a, **k)
    )
    assert main(["report", str(tmp_path)]) == 0 and legends == [["cail, 2 seeds", "expert"]] * 4
    for name in ("frames.pdf", "time.pdf"):
        pdf = (tmp_path / "report" / name).read_bytes()
        assert b"/MediaBox [ 0 0 234 " in pdf and b"/Subtype /Image" not in pdf and b"/Type3" not in pdf
    points = csv.DictReader((tmp_path / "report/curves.csv").read_text().splitlines())
    assert [[int(row[x]) for x in ("seed", "env_frames", "eval_return")] for row in points] == [
        [seed, frames, score + seed]
        for seed in (0, 1)
        for frames, score in [(500_000, 100), (1_000_000, 700)]
    ]
