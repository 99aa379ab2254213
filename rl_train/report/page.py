"""`report.html`: one file that needs nothing else, and runs nothing."""

import base64
from html import escape
from pathlib import Path

from rl_train.report.findings import Findings, Table
from rl_train.report.gallery import Gallery

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0 auto;
  max-width: 68rem; padding: 2rem 1.25rem 4rem; overflow-wrap: break-word; }
h1 { font-size: 2rem; line-height: 1.2; margin: 0; }
h2 { font-size: 1.4rem; margin: 3rem 0 0; padding-top: 1.5rem; border-top: 1px solid #d9dee5; }
h3 { font-size: 1.05rem; margin: 2rem 0 .25rem; }
.quiet { color: #566070; margin: .25rem 0 1rem; }
nav { display: flex; flex-wrap: wrap; gap: .4rem; margin: 1rem 0 1.5rem; }
nav a { color: #005a8e; background: #eef4f9; border-radius: 1rem; padding: .15rem .8rem;
  font-size: .9rem; text-decoration: none; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; margin: .5rem 0; font-size: .93rem;
  font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .6rem; text-align: right; border-bottom: 1px solid #e6e9ee; }
td { white-space: nowrap; }
th { color: #566070; font-size: .82rem; border-bottom: 2px solid #c5ccd6; }
th:first-child, td:first-child { text-align: left; white-space: normal; }
.ranked tbody tr:first-child { font-weight: 600; }
.verdicts, .missing { list-style: none; margin: 1rem 0; padding: .6rem 1rem;
  background: #eef4f9; border-left: 4px solid #0072b2; }
.missing { background: #fdf4e3; border-color: #e69f00; }
.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr));
  gap: 1.5rem; align-items: start; margin: 1rem 0; }
img { display: block; width: 100%; height: auto; }
.overview img { width: auto; max-width: 100%; margin: auto; }
.sweep img { max-width: 34rem; margin: auto; }
summary { cursor: pointer; color: #005a8e; }
dt { font-weight: 600; margin-top: .6rem; }
dd { margin: 0; color: #3b4554; }
@media print { nav { display: none; } .row, table { break-inside: avoid; } }
"""

_METHODS = {
    "Mean ± 95%": "The mean across seeds, with Student's t interval. The bands are the same at "
    "each step. Wall time is the seeds' median at that step.",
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
    body = [f"<h1>{escape(title)}</h1>", f'<p class="quiet">{escape(progress)}</p>']
    if len(sections) > 1:
        links = (
            f'<a href="#problem-{number}">{escape(section.problem.title)}</a>'
            for number, section in enumerate(sections)
        )
        overview = _image(gallery.overview, "The curves of every problem")
        body += [f"<nav>{''.join(links)}</nav>", f'<div class="overview">{overview}</div>']
    for number, section in enumerate(sections):
        body += [f'<h2 id="problem-{number}">{escape(section.problem.title)}</h2>']
        body += _section(section, gallery)
    terms = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in _METHODS.items())
    body += ["<h2>How to read this</h2>", f"<dl>{''.join(terms)}</dl>"]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    page = "\n".join(body)
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>\n<body>\n{page}\n</body></html>\n'


def _section(section: Findings, gallery: Gallery) -> list[str]:
    problem = section.problem
    parts = [
        f'<p class="quiet">{escape(section.subtitle)}</p>',
        _table(section.table, "ranked"),
        _list(section.verdicts, "verdicts"),
        _list(section.missing, "missing"),
    ]
    if section.pairs.rows:
        pairs = _table(section.pairs, "pairs")
        parts.append(f"<details><summary>Every pair</summary>{pairs}</details>")
    if problem in gallery.curves:
        images = (
            _image(path, f"{problem.metric.name} on {problem.title} against {axis}")
            for path, axis in zip(gallery.curves[problem], ("steps", "wall time"), strict=True)
        )
        parts.append(f'<div class="row">{"".join(images)}</div>')
    for sweep in section.sweeps:
        heading = f"Sweep of {sweep.lineup.name}"
        path = gallery.sweeps.get(sweep.lineup)
        image = _image(path, heading) if path else ""
        parts += [
            f"<h3>{escape(heading)}</h3>",
            _list([sweep.verdict], "verdicts"),
            f'<div class="sweep">{image}{_table(sweep.table, "ranked")}</div>',
        ]
    return parts


def _table(table: Table, kind: str) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "\n".join(row("td", cells) for cells in table.rows)
    content = f"<thead>{row('th', table.header)}</thead><tbody>{body}</tbody>"
    return f'<div class="scroll"><table class="{kind}">{content}</table></div>'


def _list(sentences: list[str], kind: str) -> str:
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    return f'<ul class="{kind}">{items}</ul>' if items else ""


def _image(path: Path, description: str) -> str:
    """As an image, since the ids of several inline SVG documents would collide."""
    data = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'
