"""Orthogonalised (Muon) steps for normalised kernels, Adam for every other weight."""

from collections.abc import Sequence
from typing import Any

from ..backend import keras, ops

ADAM_SHARE = 0.1  # of the learning rate
ADAM_BETAS = (0.9, 0.99)
MOMENTUM = 0.85
WARM_UP = 0.02  # of the run
# Jordan et al.'s quintic, which drives every singular value to about 1 in a few rounds.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ROUNDS = 4


class WarmLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A short rise to `peak`, then a straight line to zero at the last step."""

    def __init__(self, peak: float, steps: int) -> None:
        self.peak = peak
        self.steps = steps

    def __call__(self, step: Any) -> Any:
        done = (ops.cast(step, "float32") + 0.5) / self.steps
        return self.peak * ops.minimum(done / WARM_UP, (1 - done) / (1 - WARM_UP))


class Muon(keras.optimizers.Optimizer):
    """Turns each of `kernels` by an angle of one learning rate a step, keeping its norm.

    A batch normalisation follows those kernels, so their norm means nothing, and holding it
    replaces weight decay. Keras's own Muon leaves convolutions to Adam.
    """

    def __init__(self, learning_rate: Any, kernels: Sequence[Any]) -> None:
        super().__init__(learning_rate=learning_rate, name="muon")
        self._turned = {self._var_key(kernel) for kernel in kernels}

    def build(self, variables: Sequence[Any]) -> None:
        super().build(variables)
        self._means = [self.add_variable_from_reference(variable, "mean") for variable in variables]
        self._squares = {
            index: self.add_variable_from_reference(variable, "square")
            for index, variable in enumerate(variables)
            if self._var_key(variable) not in self._turned
        }

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        step = self._adam_step if index in self._squares else self._turn
        self.assign(variable, step(index, ops.convert_to_tensor(gradient), variable, learning_rate))

    def _turn(self, index: int, gradient: Any, kernel: Any, rate: Any) -> Any:
        mean = MOMENTUM * self._means[index] + gradient
        self.assign(self._means[index], mean)
        direction = orthogonalise(gradient + MOMENTUM * mean)
        size = _norm(kernel)
        moved = kernel - direction * (rate * size / _norm(direction))
        return moved * (size / _norm(moved))

    def _adam_step(self, index: int, gradient: Any, weight: Any, rate: Any) -> Any:
        first, second = ADAM_BETAS
        mean = first * self._means[index] + (1 - first) * gradient
        square = second * self._squares[index] + (1 - second) * ops.square(gradient)
        self.assign(self._means[index], mean)
        self.assign(self._squares[index], square)
        count = ops.cast(self.iterations + 1, "float32")
        size = ADAM_SHARE * rate * ops.sqrt(1 - ops.power(second, count)) / (1 - ops.power(first, count))
        return weight - size * mean / (ops.sqrt(square) + 1e-8)


def orthogonalise(kernel: Any) -> Any:
    """`kernel`, read as a matrix of inputs by outputs, with its singular values brought near 1."""
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1])) / _norm(kernel)
    wide = matrix.shape[0] < matrix.shape[1]
    if wide:
        matrix = ops.transpose(matrix)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_ROUNDS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        matrix = linear * matrix + ops.matmul(matrix, cubic * gram + quintic * ops.matmul(gram, gram))
    return ops.reshape(ops.transpose(matrix) if wide else matrix, kernel.shape)


def normalised_kernels(model: keras.Model) -> list[Any]:
    """The kernels of layers without a bias, which is how a layer before a normalisation is built."""
    kinds = (keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Dense)
    return [layer.kernel for layer in model.layers if isinstance(layer, kinds) and not layer.use_bias]


def _norm(tensor: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(tensor)) + 1e-24)
