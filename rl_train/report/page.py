"""What `report.html` says of runs and studies."""

from html import escape

from rl_train.documents import html
from rl_train.report.findings import Findings
from rl_train.report.gallery import Gallery

_METHODS = {
    "Mean ± 95%": "The mean across seeds, with Student's t interval. The bands are the same at "
    "each step, but span the two runs where there are only two. "
    "Wall time is the seeds' median at that step.",
    "IQM": "The interquartile mean: the mean without the best and the worst quarter of the seeds.",
    "Of uniform": "Regret as a share of what a uniform policy would expect on the same contexts.",
    "P(beats first)": "How often a run did better than one of the table's first row; a tie counts "
    "as half. Runs are paired by seed where both have the same seeds.",
    "Beats, or within the noise": "A two-sided t-test at 5%, paired or Welch's, with Holm's "
    "correction for all the pairs of a problem. Within the noise does not mean equal: more seeds "
    "may show a difference.",
    "Fresh seeds": "A sweep's winner is flattered by the seeds that chose it. Its mean on seeds "
    "that took no part in the choice is the unbiased figure.",
}


def as_html(title: str, progress: str, sections: list[Findings], gallery: Gallery) -> str:
    body = [html.aside(progress)]
    if len(sections) > 1:
        links = (
            f'<a href="#problem-{number}">{escape(section.problem.title)}</a>'
            for number, section in enumerate(sections)
        )
        overview = html.image(gallery.overview, "The curves of every problem")
        body += [f"<nav>{''.join(links)}</nav>", f'<div class="overview">{overview}</div>']
    for number, section in enumerate(sections):
        body += [f'<h2 id="problem-{number}">{escape(section.problem.title)}</h2>']
        body += _section(section, gallery)
    return html.page(title, body, _METHODS)


def _section(section: Findings, gallery: Gallery) -> list[str]:
    problem = section.problem
    parts = [
        html.aside(section.subtitle),
        html.table(section.table, "ranked"),
        html.notes(section.verdicts, "verdicts"),
        html.notes(section.diagnoses, "missing"),
        html.notes(section.missing, "missing"),
    ]
    if section.pairs.rows:
        pairs = html.table(section.pairs, "pairs")
        parts.append(f"<details><summary>Every pair</summary>{pairs}</details>")
    if problem in gallery.curves:
        images = (
            html.image(path, f"{problem.metric.name} on {problem.title} against {axis}")
            for path, axis in zip(gallery.curves[problem], ("steps", "wall time"), strict=True)
        )
        parts.append(f'<div class="row">{"".join(images)}</div>')
    for sweep in section.sweeps:
        heading = f"Sweep of {sweep.comparison.name}"
        path = gallery.sweeps.get(sweep.comparison)
        image = html.image(path, heading) if path else ""
        parts += [
            html.heading(3, heading),
            html.notes([sweep.verdict], "verdicts"),
            f'<div class="sweep">{image}{html.table(sweep.table, "ranked")}</div>',
        ]
    return parts
