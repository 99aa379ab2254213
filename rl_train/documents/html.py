"""The page of every report: one file that needs nothing else, and runs nothing.

Each function escapes the text that it is given, and returns HTML.
"""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from rl_train.documents.tables import TextTable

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
.kinds td:last-child, .kinds th:last-child { text-align: left; white-space: normal; }
.ranked tbody tr:first-child { font-weight: 600; }
.verdicts, .missing, .lead { list-style: none; margin: 1rem 0; padding: .6rem 1rem;
  background: #eef4f9; border-left: 4px solid #0072b2; }
.missing { background: #fdf4e3; border-color: #e69f00; }
.lead { font-size: 1.2rem; }
.lead li:first-child { font-weight: 600; }
.alarm { background: #fbe9e1; border-color: #d55e00; }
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


def page(title: str, body: Sequence[str], terms: Mapping[str, str]) -> str:
    """`body` is HTML already. `terms` are explained at the foot."""
    explained = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in terms.items())
    foot = [heading(2, "How to read this"), f"<dl>{''.join(explained)}</dl>"]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    text = "\n".join([heading(1, title), *body, *foot])
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>\n<body>\n{text}\n</body></html>\n'


def heading(level: int, text: str) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def aside(*lines: str) -> str:
    return f'<p class="quiet">{"<br>".join(map(escape, lines))}</p>'


def table(shown: TextTable, kind: str = "plain") -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "\n".join(row("td", cells) for cells in shown.rows)
    content = f"<thead>{row('th', shown.header)}</thead><tbody>{body}</tbody>"
    return f'<div class="scroll"><table class="{kind}">{content}</table></div>'


def notes(sentences: list[str], kind: str) -> str:
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    return f'<ul class="{kind}">{items}</ul>' if items else ""


def image(path: Path, description: str) -> str:
    """As an image, since the ids of several inline SVG documents would collide."""
    data = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'
