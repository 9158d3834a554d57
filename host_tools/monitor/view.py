"""The monitor on a screen: raw lines scroll, and on a terminal the summary stays below them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from .log_parser import Findings, printable
from .summary import Summary

LIVE_CLASSES = 6
FINAL_CLASSES = 20
BAR_WIDTH = 24

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def summary_text(summary: Summary, classes: int = FINAL_CLASSES) -> str:
    counts = [f"{summary.count:,}"]
    for number, what in (
        (summary.damaged, "damaged"),
        (summary.starts, "start"),
        (summary.fault_count, "fault"),
    ):
        if number:
            counts.append(f"{number:,} {what}{'s' if number > 1 and what != 'damaged' else ''}")
    lines = [f"Results  {'; '.join(counts)}"]
    if summary.latest is None:
        return lines[0]
    unit = "ms (estimated)" if summary.estimated else "ms"
    latency = "  ".join(f"{name} {value:g}" for name, value in summary.latency_ms().items())
    lines.append(f"Latest   {summary.latest_text} in {summary.latest.ms:g} {unit}")
    lines.append(f"Latency  {latency} {unit}")
    commonest = summary.classes.most_common(classes)
    if not commonest:
        return "\n".join(lines)
    width = max(len(label) for label, _ in commonest)
    digits = len(f"{commonest[0][1]:,}")
    for label, count in commonest:
        share = count / summary.count
        lines.append(
            f"  {label:<{width}}  {count:>{digits},}  {share:>4.0%}  {'#' * round(BAR_WIDTH * share)}"
        )
    if len(summary.classes) > classes:
        lines.append(f"  and {len(summary.classes) - classes:,} more")
    return "\n".join(lines)


@contextmanager
def live_view(console: Console, summary: Summary, raw: bool) -> Iterator[Callable[[Findings], None]]:
    """Yield the function that shows each piece of the stream, after it has been added to `summary`."""
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def show(findings: Findings) -> None:
            if raw and (text := printable(findings.text)):
                console.print(Segments([Segment(text + "\n")]), crop=False)  # as it is: layout is slow
            if findings.text and console.is_terminal:
                live.update(Text(f"\n{summary_text(summary, LIVE_CLASSES)}", "bold"), refresh=True)

        yield show
