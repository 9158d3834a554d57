"""Self-contained HTML pages: one shell and style, everything inline, every value escaped."""

import base64
from typing import Any

import jinja2
from markupsafe import Markup

PALETTE = ("#2f6fb3", "#e08a1e", "#2e9470", "#c8504a", "#8465b5", "#7d6b5d", "#c763a1", "#6c7a89")

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; background: #fff; margin: 0 auto;
       padding: 24px; max-width: 1040px; }
h1 { font-size: 24px; margin: 0 0 4px; overflow-wrap: anywhere; }
h2 { font-size: 17px; margin: 32px 0 8px; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th, td { padding: 4px 8px; text-align: left; border-bottom: 1px solid #e3e8ee; }
th { color: #5b6877; font-weight: 600; }
td.name { overflow-wrap: anywhere; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
.note { color: #5b6877; margin: 4px 0; }
.cards { display: flex; flex-wrap: wrap; gap: 12px; margin: 16px 0; }
.card { flex: 1 1 140px; background: #f3f6f9; border-radius: 8px; padding: 10px 14px; color: #5b6877; }
.card b { display: block; font-size: 22px; color: #1d2733; }
.bar { height: 10px; border-radius: 2px; background: #2f6fb3; min-width: 1px; }
img, svg { max-width: 100%; height: auto; }
svg text { font-size: 11px; fill: #5b6877; }
"""

_SHELL = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>{{ style }}</style>
</head>
<body>
<h1>{{ title }}</h1>
{{ body }}
</body>
</html>
"""


def render_page(title: str, body_template: str, **values: Any) -> str:
    """A page whose body is the Jinja2 text `body_template`. Filters: `thousands`, `png_uri`."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["thousands"] = lambda number: f"{number:,.0f}"
    environment.filters["png_uri"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    body = environment.from_string(body_template).render(palette=PALETTE, **values)
    return environment.from_string(_SHELL).render(title=title, style=Markup(_STYLE), body=Markup(body))
