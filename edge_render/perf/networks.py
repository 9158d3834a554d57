"""An ensemble of small multilayer perceptrons, trained by scikit-learn and kept as plain arrays."""

import warnings
from dataclasses import dataclass

import numpy as np

from ...common.errors import needs_extra
from .blend import Estimate

MEMBERS = 6  # each leaves out a sixth of the measurements
HIDDEN = (32, 32, 32)
ITERATIONS, DECAY = 150, 0.3
MAX_POINTS = 5000


@dataclass(frozen=True, eq=False)
class Networks:
    """Layers are [member, input and bias, output]. The output is a logarithm, so times are positive."""

    layers: list[np.ndarray]
    centre: float

    def votes(self, features: np.ndarray) -> np.ndarray:
        values = features.astype(np.float32)
        for index, layer in enumerate(self.layers):
            values = (np.tanh(values) if index else values) @ layer[:, :-1] + layer[:, -1:]
        return values[..., 0].astype(float) + self.centre

    def predict(self, features: np.ndarray) -> Estimate:
        votes = self.votes(features)
        return votes.mean(axis=0), votes.std(axis=0) + 1e-3


def fit_networks(
    features: np.ndarray, times: np.ndarray, relative: bool, random: np.random.Generator
) -> tuple[Networks, Estimate]:
    """Minimise the squared error, of the time or relative to it. Also gives held-out estimates."""
    with needs_extra("render"):
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPRegressor

    centre, folds = float(np.log(times).mean()), np.arange(len(times)) % MEMBERS
    # An error in the logarithm is a relative one. Times the time, it is an absolute one.
    weights = np.ones(len(times)) if relative else times**2 / np.mean(times**2)
    members = []
    for member in range(MEMBERS):
        seen = np.flatnonzero(folds != member)[:MAX_POINTS]
        network = MLPRegressor(
            hidden_layer_sizes=HIDDEN,
            activation="tanh",
            solver="lbfgs",
            alpha=DECAY,
            max_iter=ITERATIONS,
            random_state=int(random.integers(2**32)),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(features[seen], np.log(times[seen]) - centre, sample_weight=weights[seen])
        members.append([np.vstack(pair) for pair in zip(network.coefs_, network.intercepts_, strict=True)])
    networks = Networks([np.array(layer, np.float32) for layer in zip(*members, strict=True)], centre)
    return networks, (networks.votes(features)[folds, np.arange(len(times))], np.ones(len(times)))
