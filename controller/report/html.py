"""The parts of a page that has no script and fetches nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape

from matplotlib.figure import Figure

from controller.report.figures import render

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #202124; background: white; overflow-wrap: anywhere;
  max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 0; border-bottom: 1px solid #dadce0 }
p { color: #5f6368; margin: .4rem 0 }
.alarm { color: #a50e0e; background: #fce8e6; padding: .6rem 1rem }
.fine { color: #0d652d; background: #e6f4ea; padding: .6rem 1rem }
svg { width: 100%; height: auto }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .15rem 0 .15rem 2rem; text-align: right; border-bottom: 1px solid #f1f3f4 }
tr > :first-child, .facts td { text-align: left }
tr > :first-child { padding-left: 0 }
</style>
"""


def document(title: str, parts: Iterable[str]) -> str:
    return "\n".join([HEAD, f"<title>{escape(title)}</title><h1>{escape(title)}</h1>", *parts, "</html>\n"])


def section(heading: str, caption: str, draw: Callable[[], Figure], below: str = "") -> str:
    svg = render(draw, "svg").decode()
    return f"<h2>{heading}</h2><p>{caption}</p>{svg[svg.index('<svg') :]}{below}"


def facts(values: Mapping[str, str]) -> str:
    return f'<table class="facts">{_rows(values.items())}</table>'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return f"<table>{_rows([headings], 'th')}{_rows(rows)}</table>"


def _rows(rows: Iterable[Sequence[str]], tag: str = "td") -> str:
    return "".join(
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>" for row in rows
    )
