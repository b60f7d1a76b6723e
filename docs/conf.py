"""The manual's site, which `make docs` builds. It loads nothing from other hosts."""

from importlib.metadata import version as version_of

import typer
from typer.cli import get_docs_for_click

from cluster.cli import build_app

project = html_title = "mlptruth"
release = version_of(project)
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3
smartquotes = False  # they would make a dash of an option's --
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_show_copyright = html_show_sourcelink = html_copy_source = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]


def add_commands(app, page, source):
    """Each command's help, as `typer utils docs` writes it, after the introduction to that page."""
    if page == "reference/commands":
        group = typer.main.get_command(build_app(["--help"]))
        context = typer.Context(group)
        for command in group.commands.values():
            text = get_docs_for_click(obj=command, ctx=context, indent=1, call_prefix=project)
            source[0] += "\n" + text.replace("* `--help`: Show this message and exit.\n", "")


def skip_packages(app, kind, name, member, options, lines):
    """A package's own docstring is for those who change it."""
    if kind == "module":
        lines.clear()


def setup(app):
    app.connect("autodoc-process-docstring", skip_packages)
    app.connect("source-read", add_commands)
