"""The layers against the papers' equations, written out in NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from edgesmith.models.layers import (
    CapsuleLength,
    ClassCapsules,
    ConvCapsules3D,
    MarginLoss,
    Squash,
    TrainableELU,
)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def squash(s):
    norm = np.linalg.norm(s, axis=-1, keepdims=True)
    return norm**2 / (1 + norm**2) * s / norm


def route(votes, bias, rounds):
    """Sabour's procedure 1, for votes[lower, upper, size]."""
    logits = np.zeros(votes.shape[:2])
    for _ in range(rounds):
        couplings = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        outputs = squash((couplings[..., None] * votes).sum(axis=0) + bias)
        logits += (votes * outputs).sum(axis=-1)
    return outputs


def test_squash_follows_the_equation():
    vectors = normal(4, 6, 8) * np.logspace(-1, 2, 6)[:, None]
    np.testing.assert_allclose(Squash()(vectors), squash(vectors), atol=1e-5)


@pytest.mark.parametrize("rounds", [1, 2, 3, 4])
def test_class_capsules_route_by_agreement(rounds):
    capsules, kernel, bias = squash(normal(3, 7, 4)), normal(5, 4 * 7, 6), normal(5, 1, 6) / 4
    layer = ClassCapsules(classes=5, size=6, rounds=rounds)
    layer.build(capsules.shape)
    layer.set_weights([kernel, bias])
    votes = np.einsum("bnd,kdns->bnks", capsules, kernel.reshape(5, 4, 7, 6))
    expected = [route(sample, bias[:, 0], rounds) for sample in votes]
    np.testing.assert_allclose(layer(capsules), expected, atol=1e-5)


def test_a_large_kernel_routes_alike_with_its_votes_formed_or_not():
    capsules, layer = squash(normal(2, 420, 8)), ClassCapsules(classes=10, size=16)
    formed, not_formed = layer(capsules), layer(capsules, training=True)
    kernel, bias = layer.get_weights()
    votes = np.einsum("bnd,kdns->bnks", capsules, kernel.reshape(10, 8, 420, 16))
    expected = [route(sample, bias[:, 0], 3) for sample in votes]
    assert not np.array_equal(formed, not_formed)
    np.testing.assert_allclose([formed, not_formed], [expected, expected], atol=1e-5)


@pytest.mark.parametrize("rounds", [1, 2])
def test_few_rounds_never_form_the_votes(rounds):
    capsules, layer = squash(normal(2, 36, 8)), ClassCapsules(classes=200, size=16, rounds=rounds)
    np.testing.assert_array_equal(layer(capsules), layer(capsules, training=True))


def test_convolutional_routing_equals_a_3d_convolution_then_routing():
    capsules = squash(normal(2, 3, 4, 5, 4))
    layer = ConvCapsules3D(types=3, size=6)
    result = layer(capsules).numpy()
    kernel, bias = layer.get_weights()
    volume = np.pad(capsules.reshape(2, 3, 4, 20, 1), [(0, 0), (1, 1), (1, 1), (0, 0), (0, 0)])
    votes = tf.nn.conv3d(volume, kernel[:, :, :, None], (1, 1, 1, 4, 1), "VALID").numpy()
    for place in np.ndindex(2, 3, 4):
        np.testing.assert_allclose(
            result[place], route(votes[place].reshape(5, 3, 6), bias[:, 0], 3), atol=1e-5
        )


def test_gradients_are_finite_at_zero_vectors():
    zeros, routing = tf.zeros((2, 5, 4)), ClassCapsules(3, 4)
    with tf.GradientTape() as tape:
        tape.watch(zeros)
        loss = MarginLoss()(np.eye(3)[:2], CapsuleLength()(routing(Squash()(zeros))))
    gradients = tape.gradient(loss, [zeros, *routing.trainable_weights])
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_margin_loss_by_hand():
    loss = MarginLoss()(np.array([[1.0, 0, 0]]), np.array([[0.5, 0.3, 0.05]]))
    assert float(loss) == pytest.approx(0.4**2 + 0.5 * 0.2**2)


def test_elu_learns_its_alpha():
    values, layer = normal(20), TrainableELU()
    layer.build(values.shape)
    layer.alpha.assign(0.3)
    with tf.GradientTape() as tape:
        result = layer(values)
        total = keras.ops.sum(result)
    np.testing.assert_allclose(result, np.where(values > 0, values, 0.3 * np.expm1(values)), atol=1e-6)
    assert float(tape.gradient(total, layer.alpha)) == pytest.approx(np.expm1(values[values < 0]).sum(), 1e-4)
