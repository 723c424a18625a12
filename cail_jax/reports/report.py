"""Puts a report together and writes it."""

from pathlib import Path

from cail_jax.methods import GOAL_METHODS, METHODS, OWN_STATE
from cail_jax.reports import formats, paper, plots, tables
from cail_jax.reports.formats import Document, Picture, Table
from cail_jax.reports.gradcam import Inspector
from cail_jax.reports.groups import NOT_COMPARABLE, Group, pool
from cail_jax.reports.runs import find_runs
from cail_jax.types import UserError

_PICTURES = ("frames.png", "time.png", "gradcam.png")


def write_report(root: Path, out: Path | None = None) -> str:
    """Replaces the files of any earlier report in `out`. Returns what to tell the user."""
    runs, out = find_runs(root), out or root / "report"
    out.mkdir(parents=True, exist_ok=True)
    groups, shared = pool(runs)
    finished = sum(run.state == "finished" for run in runs)
    count = f"Finished and counted: {finished} of {formats.plural(len(runs), 'run')}."
    reaching = [group for group in groups if group.variant.method in GOAL_METHODS]
    others = [group for group in groups if group.variant.method not in GOAL_METHODS]
    paragraphs = [count + f" All have {shared}." * bool(shared), *[paper.CREDIT] * bool(others)]
    caveats = [f"{NOT_COMPARABLE} Not comparable with the paper: not its preset, or a changed one."]
    caveats *= not all(group.variant.is_comparable for group in groups)
    if any(OWN_STATE in group.label for group in groups):
        caveats.append(
            f"{OWN_STATE} Trained on the agent's own state from the simulator, which the paper's methods "
            "do not read."
        )
    scores = [tables.returns(others)] * bool(others or not reaching) + [tables.goals(reaching)] * bool(
        reaching
    )
    sections = [
        *tables.as_in_the_paper(others),
        *tables.alphas(others),
        *scores,
        *[tables.aggregate(others)] * bool(others),
        *plots.curves(groups),
        tables.costs(groups),
        *_attention(groups),
        *tables.left_out(runs, root),
    ]
    document = Document(f"Runs in {root.resolve().name}", paragraphs + caveats, sections)
    files = {
        "report.html": formats.as_html(document).encode(),
        "report.md": formats.as_markdown(document).encode(),
        "report.tex": formats.as_latex(document).encode(),
        "returns.csv": formats.as_csv(tables.records(groups)).encode(),
    } | {section.file_name: section.png for section in sections if isinstance(section, Picture)}
    for name in _PICTURES:
        (out / name).unlink(missing_ok=True)
    for name, content in files.items():
        (out / name).write_bytes(content)
    told = [*map(formats.markdown_table, scores), *caveats, f"{count} Wrote {out / 'report.html'}"]
    return "\n\n".join(told)


def _attention(groups: list[Group]) -> list[Picture | Table]:
    inspector, shown, refused = Inspector(), [], []
    for group in groups:
        method = METHODS.get(group.variant.method)
        if method and method.learns_reward and group.finished:
            try:
                shown.append((group, inspector.attention(group.finished)))
            except (UserError, OSError) as error:
                refused.append([group.task, group.label, str(error)])
    sections: list[Picture | Table] = []
    if shown:
        note = (
            "Element-wise Grad-CAM of the learned reward on the last convolution under it, at five moments "
            "of the first demonstration. Red raises the reward most. Each map is scaled to its own peak "
            "(Figure 5)."
        )
        sections.append(Picture("Where the discriminator looks", note, "gradcam.png", plots.attention(shown)))
    if refused:
        sections.append(Table("Without Grad-CAM", "", ["task", "method", "why"], refused, 3))
    return sections
