"""A profile as one self-contained web page."""

from pathlib import Path

from ...common.html_report import render_page
from . import compare
from .record import Profile


def profile_page(profile: Profile, other: Profile | None = None) -> str:
    comparison = other and {
        "titles": compare.titles(profile, other),
        "totals": compare.total_rows(profile, other),
        "layers": compare.layer_rows(profile, other),
    }
    return render_page(
        f"Profile of {profile.model}",
        Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"),
        profile=profile,
        comparison=comparison,
        kinds=list(dict.fromkeys(layer.kind for layer in profile.layers)),
        contents=list(dict.fromkeys(placed.content for placed in profile.placement)),
        slowest=max((layer.cycles for layer in profile.layers), default=0) or 1,
        arena=max((buffer.offset + buffer.size for buffer in profile.buffers), default=0) or 1,
    )
