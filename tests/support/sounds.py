"""Sounds at 16 kHz, and a model that hears a whistle."""

import numpy as np
import soundfile
from edgesmith.convert.graph.ir import Graph, Op, Tensor
from edgesmith.tasks.options import TaskOptions
from support.small_models import saved

RATE = 16000


def chirp(samples):
    """A rising tone over a buzz, so that no band is empty."""
    t = np.arange(samples) / 16000
    buzz = np.sign(np.sin(2 * np.pi * 313 * t))
    return np.rint(9000 * np.sin(2 * np.pi * (200 * t + 7000 * t * t)) + 3000 * buzz).astype(np.int16)


def awkward_sounds(samples=4800):
    random = np.random.default_rng(0)
    swelling = random.normal(size=samples) * np.geomspace(0.3, 20000, samples)
    return {
        "chirp": chirp(samples),
        "swelling": swelling.clip(-32768, 32767).astype(np.int16),
        "clipped": random.choice([-32768, 32767], samples).astype(np.int16),
        "stuck": np.full(samples, -32768, np.int16),
        "silent": np.zeros(samples, np.int16),
    }


def recording(path, whistles=(), seconds=4, rate=RATE, noise=1e-3):
    time = np.arange(seconds * rate) / rate
    sound = np.random.default_rng(0).normal(0, noise, len(time))
    for start in whistles:
        sound += 0.3 * np.sin(2 * np.pi * 3200 * time) * (time >= start) * (time < start + 0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound, rate)
    return path


def whistle_model(path, recipe=None, bands=8, band=7, weight=1, bias=0):
    """It sums one band over five frames."""
    kind = np.dtype(np.float32)
    x, logit, y = Tensor("x", (1, 5, bands), kind), Tensor("logit", (1, 1), kind), Tensor("y", (1, 1), kind)
    weights = Tensor(
        "w", (1, 5 * bands), kind, data=np.tile(weight * np.eye(bands, dtype=kind)[band], (1, 5))
    )
    operands = [x, weights, Tensor("b", (1,), kind, data=np.array([bias], kind))]
    ops = [Op("FULLY_CONNECTED", operands, [logit]), Op("LOGISTIC", [logit], [y])]
    return saved(Graph(ops, [x], [y], metadata=TaskOptions(audio=recipe).to_metadata()), path)
