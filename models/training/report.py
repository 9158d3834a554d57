"""Curves and a confusion matrix, as one self-contained page."""

import io
from typing import Any

import numpy as np

from ...common.errors import needs_extra
from ...common.html_report import PALETTE, render_page
from .task import History

MOST_NAMED_CLASSES = 30  # in the picture; the table names them all

_BODY = """
<div class="cards">
  {% if accuracy %}
  <div class="card"><b>{{ "%.2f" % (100 * accuracy.value) }}%</b>
  of {{ accuracy.samples | thousands }} validation samples (95% interval
  {{ "%.1f%% to %.1f%%" % (100 * accuracy.interval[0], 100 * accuracy.interval[1]) }})</div>
  {% elif epochs[-1].error is not none %}
  <div class="card"><b>{{ "%.4g" % epochs[-1].error }}</b>mean absolute error in validation</div>
  {% endif %}
  <div class="card"><b>{{ epochs | length }}</b>epochs</div>
  <div class="card"><b>{{ epochs | sum("seconds") | thousands }} s</b>of training</div>
</div>
<img alt="Loss, validation accuracy and confusion matrix" src="{{ picture | png_uri }}">
{% if classes %}
<h2>Validation, class by class</h2>
<table>
<tr><th>class</th><th class="number">samples</th><th class="number">right</th>
<th>most often taken for</th></tr>
{% for label, count, right, mistake in classes %}
<tr><td class="name">{{ label }}</td><td class="number">{{ count | thousands }}</td>
<td class="number">{{ "%.1f" % (100 * right / count) }}%</td><td class="name">{{ mistake }}</td></tr>
{% endfor %}
</table>
{% endif %}
"""


def training_page(name: str, history: History) -> str:
    mistakes = history.confusion - np.diag(np.diag(history.confusion))
    classes = [
        (label, row.sum(), row[number], history.labels[wrong.argmax()] if wrong.any() else "")
        for number, (label, row, wrong) in enumerate(
            zip(history.labels, history.confusion, mistakes, strict=True)
        )
        if row.any()
    ]
    values = {"accuracy": history.validation, "epochs": history.epochs, "classes": classes}
    return render_page(f"Training of {name}", _BODY, picture=training_picture(history), **values)


def training_picture(history: History) -> bytes:
    figure = new_figure(11, 4)
    losses, validation, *confusion = figure.subplots(1, 3 if history.labels else 2)
    numbers = [epoch.number for epoch in history.epochs]
    losses.plot(numbers, [epoch.loss for epoch in history.epochs], ".-", color=PALETTE[0])
    losses.set(title="Training loss", xlabel="epoch")
    if history.labels:
        title, curve = "Validation accuracy, %", 100 * np.array([e.accuracy for e in history.epochs], float)
        _draw_confusion(confusion[0], history)
    else:
        title, curve = "Validation error", np.array([epoch.error for epoch in history.epochs], float)
    validation.plot(numbers, curve, ".-", color=PALETTE[2])
    validation.set(title=title, xlabel="epoch")
    for axes in (losses, validation):
        axes.xaxis.get_major_locator().set_params(integer=True)
    return png_of(figure)


def new_figure(width: float, height: float) -> Any:
    with needs_extra("train"):
        from matplotlib.figure import Figure
    return Figure((width, height), dpi=90, layout="constrained")


def png_of(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _draw_confusion(axes: Any, history: History) -> None:
    shares = history.confusion / np.maximum(history.confusion.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(title="Confusion, % of each true class", xlabel="predicted", ylabel="true")
    if len(shares) > MOST_NAMED_CLASSES:
        return
    names = [label[:16] for label in history.labels]
    style = {"fontsize": 8, "parse_math": False}  # a $ in a label is not TeX
    axes.set_xticks(range(len(names)), names, rotation=90, **style)
    axes.set_yticks(range(len(names)), names, **style)
    for row, column in np.argwhere(shares >= 0.005):
        share = shares[row, column]
        colour = "white" if share > 0.5 else "black"
        axes.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour, fontsize=7)
