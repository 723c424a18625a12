"""Puts a report together and writes it."""

import logging
from pathlib import Path

from cail_jax.errors import UserError
from cail_jax.files import OwnFiles
from cail_jax.methods.configs import OWN_STATE
from cail_jax.reports import formats, paper, plots, tables
from cail_jax.reports.formats import Document, Picture, Table
from cail_jax.reports.gradcam import Inspector
from cail_jax.reports.groups import NOT_COMPARABLE, Group, pool
from cail_jax.reports.runs import find_runs
from cail_jax.runs.migrate import unlisted_report

_log = logging.getLogger(__name__)

_DOCUMENTS = ("report.html", "report.md", "report.tex", "returns.csv")
_PICTURES = ("frames.png", "time.png", "gradcam.png")
_FOR_A_PAPER = ("frames.pdf", "time.pdf", "curves.csv")


def write_report(root: Path, out: Path | None = None) -> str:
    """Replaces the files of any earlier report in `out`. Returns what to tell the user."""
    runs, out = find_runs(root), out or root / "report"
    own = open_report(out)
    groups, shared = pool(runs)
    finished = sum(run.state == "finished" for run in runs)
    count = f"Finished and counted: {finished} of {formats.plural(len(runs), 'run')}."
    reaching = [group for group in groups if group.reaches_goals]
    others = [group for group in groups if not group.reaches_goals]
    paragraphs, caveats, scores = [f"{count} All have {shared}." if shared else count], _caveats(groups), []
    if others or not reaching:
        scores += [tables.returns(others), *tables.without_a_reward(others)]
    if reaching:
        scores.append(tables.goals(reaching))
    sections: list[Table | Picture] = [*tables.as_in_the_paper(others), *tables.alphas(others), *scores]
    if others:
        paragraphs.append(paper.CREDIT)
        sections.append(tables.aggregate(others))
    sections += [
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
    }
    for picture in (section for section in sections if isinstance(section, Picture)):
        files[picture.file_name] = picture.png
        files |= {picture.file_name.replace(".png", ".pdf"): picture.pdf} if picture.pdf else {}
    if points := plots.curve_records(groups):
        files["curves.csv"] = formats.as_csv(points).encode()
    for name in [name for name in _FOR_A_PAPER if name in files and own.is_taken(name)]:
        del files[name]
        _log.warning(f"{out / name} is not this command's, so it is left as it is")
    own.write(files, outdated=_PICTURES + _FOR_A_PAPER)
    told = [*map(formats.markdown_table, scores), *caveats, f"{count} Wrote {out / 'report.html'}"]
    return "\n\n".join(told)


def open_report(out: Path) -> OwnFiles:
    """Returns the writer of a report's files in `out`, and refuses a folder with others in their way."""
    return OwnFiles(out, "report", _DOCUMENTS, unlisted_report(out))


def _caveats(groups: list[Group]) -> list[str]:
    caveats = []
    if not all(group.variant.is_comparable for group in groups):
        caveats.append(f"{NOT_COMPARABLE} Not comparable with the paper: not its preset, or a changed one.")
    if any(OWN_STATE in group.label for group in groups):
        caveats.append(
            f"{OWN_STATE} Trained on the agent's own state from the simulator, which the paper's methods "
            "do not read. With observation=state, imitation also reads the expert's."
        )
    if any(row.get("eval_diverged") for group in groups for run in group.finished for row in run.evaluations):
        caveats.append(
            "The physics diverged in some evaluations. A diverged episode has no return and no final "
            "distance, and fails its goal. A seed is counted as diverged where that leaves it no figure."
        )
    return caveats


def _attention(groups: list[Group]) -> list[Picture | Table]:
    inspector, shown, refused = Inspector(), [], []
    for group in groups:
        if (
            group.method
            and group.method.has_attention
            and group.config.observation == "pixels"
            and group.finished
        ):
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
