"""A document as one HTML page, with no scripts and no outside files. Its text stays text."""

from __future__ import annotations

import base64
import io
import os
import secrets
import shutil
from contextlib import suppress
from html import escape
from pathlib import Path

from cluster.reports.document import Chart, Document, Table
from sampling.errors import UserError

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 72rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: 0.3rem; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 0.5rem; }
.table { overflow-x: auto; margin: 0.5rem 0 1.2rem;  /* a shadow shows that it goes on to the right */
         background: linear-gradient(to left, #fff 50%, #fff0) right / 3rem 100% no-repeat local,
                     linear-gradient(to left, #0004, #0000) right 1px top / 1rem 100% no-repeat; }
table { border-collapse: collapse; font-size: 0.85rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3rem 1.1rem 0.3rem 0; text-align: left; white-space: nowrap; }
td { border-bottom: 1px solid #d8dee4; }
th { border-bottom: 2px solid #1c2128; }
figure { margin: 0.5rem 0 1.2rem; }
img { max-width: 100%; }
figcaption { color: #57606a; font-size: 0.9rem; }
.notice { background: #fff6dd; border-left: 4px solid #d4a72c; padding: 0.5rem 0.8rem;
          white-space: pre-wrap; }
"""


def html_of(document: Document) -> str:
    lines = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<link rel="icon" href="data:,">{_tag("title", document.title)}<style>{STYLE}</style></head>',
        f"<body>{_tag('h1', document.title)}",
        _part(document.summary),
        *(f'<p class="notice">{escape(note)}</p>' for note in document.notes),
    ]
    for section in document.sections:
        if section.shown:
            lines += [_tag("h2", section.title), *(_part(part, section.title) for part in section.shown)]
    return "\n".join([*lines, "</body></html>\n"])


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _part(part: str | Table | Chart, title: str = "") -> str:
    if isinstance(part, Table):
        rows = [("th", part.header), *(("td", cells) for cells in part.rows)]
        body = "\n".join(f"<tr>{''.join(_tag(kind, cell) for cell in cells)}</tr>" for kind, cells in rows)
        caption = "" if title.endswith(part.caption.rstrip(":")) else _part(part.caption)
        return f'{caption}<div class="table"><table>{body}</table></div>'
    if isinstance(part, Chart):
        image = io.BytesIO()
        part.draw().savefig(image, format="svg", bbox_inches="tight", metadata={"Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
        picture = f'<img src="{source}" alt="{escape(part.caption)}">'
        return f"<figure>{picture}{_tag('figcaption', part.caption)}</figure>"
    return "".join(_tag("p", line) for line in part.splitlines())


def check_destination(path: Path) -> None:
    """Call it before the work: a report may replace an earlier page, but no other kind of file."""
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise UserError(f"--report {path} exists and is not an HTML page: name a file such as report.html")
    folder = next(place for place in Path(os.path.realpath(path)).parents if place.exists())
    for place in (folder, path) if path.exists() else (folder,):
        if not os.access(place, os.W_OK) or not folder.is_dir():
            raise UserError(f"--report {path} cannot be written, because of {place}: choose another place")


def write(path: Path, html: str) -> None:
    """An earlier page stays whole until the new one is."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(html, encoding="utf-8", errors="replace")
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write the report {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
