"""The trade-off between accuracy and latency, as one self-contained page."""

from ...common.html_report import PALETTE, render_page
from ..training.report import new_figure, png_of
from .study import Trial

_BODY = """
<p class="note">Times are estimates. Results are on validation data, after a short training, with 95%
intervals.</p>
<img alt="Accuracy against estimated time" src="{{ picture | png_uri }}">
<table>
<tr><th>trial</th><th class="number">result</th><th class="number">ms</th>
<th class="number">parameters</th><th>outcome</th><th>settings</th></tr>
{% for trial in trials %}
<tr><td>{{ trial.number }}</td>
<td class="number">{{ trial.result() }}</td>
<td class="number">{{ "" if trial.ms is none else "%.2f" % trial.ms }}</td>
<td class="number">{{ trial.parameters | thousands }}</td>
<td>{{ trial.pruned or ("best at its speed" if trial.best else "finished") }}</td>
<td class="note">{% for name, value in trial.settings.items() %}
{{ name }}={{ value | round(3) if value is float else value }}
{% endfor %}</td></tr>
{% endfor %}
</table>
"""


def tuning_page(name: str, trials: list[Trial]) -> str:
    return render_page(f"Tuning of {name}", _BODY, picture=trade_off_picture(trials), trials=trials)


def trade_off_picture(trials: list[Trial]) -> bytes:
    figure = new_figure(7, 4)
    axes = figure.subplots()
    groups = (
        ("best at its speed", "o-", PALETTE[2], [trial for trial in trials if trial.best]),
        ("finished", "o", PALETTE[0], [trial for trial in trials if not trial.best and not trial.pruned]),
        ("pruned", "x", PALETTE[7], [trial for trial in trials if trial.pruned]),
    )
    by_error = any(trial.error is not None for trial in trials)
    for label, style, colour, members in groups:
        results = [
            (t.ms, t.error if by_error else t.accuracy and 100 * t.accuracy, t.number) for t in members
        ]
        points = sorted(point for point in results if point[1] is not None)
        times, accuracies = [point[0] for point in points], [point[1] for point in points]
        axes.plot(times, accuracies, style, color=colour, label=label, drawstyle="steps-post")
        for ms, accuracy, number in points:
            axes.annotate(number, (ms, accuracy), xytext=(4, 4), textcoords="offset points", fontsize=8)
    axes.set(xlabel="estimated time, ms", ylabel="validation error" if by_error else "validation accuracy, %")
    axes.legend()
    return png_of(figure)
