"""Sounds at 16 kHz, as int16."""

import numpy as np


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
