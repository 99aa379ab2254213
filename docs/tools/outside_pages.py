"""A MkDocs hook: adds the README, the changelog and the benchmarks' results to the site.

Links are written for the repository, so it points each at its page in the site. A link to any
other file becomes plain text, and one to a missing file is left for the strict build to refuse.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
LINK = re.compile(r"\[([^\]]*)\]\(([^)#:\s]+)(#[^)]*)?\)")


def on_files(files, config):
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("benchmarks/results/*")):
        name = "index.md" if path.name == "README.md" else path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, files, **_):
    in_site = {Path(each.abs_src_path).resolve(): each for each in files if each.abs_src_path}

    def relink(link):
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if target not in in_site:
            return link[1] if target.exists() else link[0]
        path = posixpath.relpath(in_site[target].src_uri, posixpath.dirname(page.file.src_uri))
        return f"[{link[1]}]({path}{link[3] or ''})"

    return LINK.sub(relink, markdown)
