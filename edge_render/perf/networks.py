"""An ensemble of small multilayer perceptrons, trained side by side with Adam."""

import itertools
from dataclasses import dataclass

import numpy as np

from .blend import Estimate

MEMBERS = 6  # each leaves out a sixth of the measurements
HIDDEN = (32, 32, 32)
STEPS, BATCH, RATE, DECAY = 600, 128, 0.01, 1e-4


@dataclass(frozen=True, eq=False)
class Networks:
    """Layers are [member, input and bias, output]. The output is a logarithm, so times are positive."""

    layers: list[np.ndarray]
    centre: float

    def activations(self, inputs: np.ndarray) -> list[np.ndarray]:
        values = [inputs]
        for index, layer in enumerate(self.layers):
            sums = values[-1] @ layer[:, :-1] + layer[:, -1:]
            values.append(np.tanh(sums) if index < len(HIDDEN) else sums)
        return values

    def votes(self, features: np.ndarray) -> np.ndarray:
        return self.activations(features.astype(np.float32))[-1][..., 0].astype(float) + self.centre

    def predict(self, features: np.ndarray) -> Estimate:
        votes = self.votes(features)
        return votes.mean(axis=0), votes.std(axis=0) + 1e-3


def fit_networks(
    features: np.ndarray, times: np.ndarray, relative: bool, random: np.random.Generator
) -> tuple[Networks, Estimate]:
    """Minimise the mean squared error, of the time or relative to it. Also gives held-out estimates."""
    widths = [features.shape[1], *HIDDEN, 1]
    layers = [
        random.normal(0, 0.7 * inputs**-0.5, (MEMBERS, inputs + 1, outputs)).astype(np.float32)
        for inputs, outputs in itertools.pairwise(widths)
    ]
    networks = Networks(layers, float(np.log(times).mean()))
    inputs, targets = features.astype(np.float32), (times / np.exp(networks.centre)).astype(np.float32)
    norms = targets if relative else np.full_like(targets, np.sqrt((targets**2).mean()))
    folds = np.arange(len(times)) % MEMBERS
    seen = [np.flatnonzero(folds != member) for member in range(MEMBERS)]
    batches = np.stack([random.choice(rows, (STEPS, BATCH)) for rows in seen], axis=1)
    moments = [(np.zeros_like(layer), np.zeros_like(layer)) for layer in layers]
    for step, batch in enumerate(batches, start=1):
        values = networks.activations(inputs[batch])
        predicted = np.exp(values[-1][..., 0].clip(-30, 30))
        slope = ((predicted - targets[batch]) * predicted / norms[batch] ** 2).clip(-10, 10)[
            ..., None
        ] / BATCH
        rate = RATE * (1 - step / (STEPS + 1)) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for layer, below, (mean, square) in reversed(list(zip(layers, values, moments, strict=False))):
            gradient = (
                np.concatenate([below.mT @ slope, slope.sum(axis=1, keepdims=True)], axis=1) + DECAY * layer
            )
            slope = slope @ layer[:, :-1].mT * (1 - below**2)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-8)
    return networks, (networks.votes(features)[folds, np.arange(len(times))], np.ones(len(times)))
