"""MkDocs hooks, for the parts of the site that are not files in `docs`.

The manual links to examples and benchmarks by their paths in the repository, so that it can be read
there. In the site, each such file or folder becomes a page.
"""

import importlib
import inspect
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
OUTSIDE = "repository/"
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
TABLE = re.compile(r"<!-- a table of the functions in ([\w.]+) -->")


def _uri(path):
    """In the site, of a path in the repository."""
    return path.removeprefix("docs/") if path.startswith("docs/") else f"{OUTSIDE}{path}.md"


def _markdown(path):
    source = ROOT / path
    if source.is_dir():
        names = (each.relative_to(source).as_posix() for each in sorted(source.rglob("*.py")))
        return f"# {path}\n\n" + "".join(f"- [`{name}`]({source.name}/{name})\n" for name in names)
    text = source.read_text("utf-8")
    return text if source.suffix == ".md" else f"# {path}\n\n````{source.suffix[1:]}\n{text}````\n"


def _table(module):
    """For functions that are made as their module is imported, which mkdocstrings cannot see."""
    rows = ["| Function | Gives |", "|---|---|"]
    for name, value in sorted(vars(importlib.import_module(module)).items()):
        if inspect.isfunction(value) and name[0] != "_":
            listed = inspect.signature(value).parameters.values()
            signature = inspect.Signature([each.replace(annotation=each.empty) for each in listed])
            rows.append(f"| `{name}{signature}` | {' '.join(value.__doc__.split())} |")
    return "\n".join(rows)


def on_files(files, config):
    pending = [(f"docs/{file.src_uri}", file) for file in files.documentation_pages()]
    while pending:
        path, file = pending.pop()

        def relinked(match, path=path, file=file):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[0]))
            if not (ROOT / target).exists():
                return match[0]  # for MkDocs to report
            if _uri(target) not in files.src_uris:
                page = File.generated(
                    config,
                    _uri(target),
                    content=_markdown(target),
                    inclusion=InclusionLevel.NOT_IN_NAV,
                )
                files.append(page)
                pending.append((target, page))
            return posixpath.relpath(_uri(target), posixpath.dirname(file.src_uri) or ".")

        text = LINK.sub(relinked, file.content_string)
        file.content_string = TABLE.sub(lambda match: _table(match[1]), text)
    return files


def on_page_markdown(markdown, page, config, files):
    """Source code would crowd the manual out of the search results."""
    if page.file.src_uri.startswith(OUTSIDE) and not page.file.src_uri.endswith(".md.md"):
        page.meta["search"] = {"exclude": True}
    return markdown
