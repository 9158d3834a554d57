"""Procedural excavators, concrete pumps and road vehicles. They face along x."""

import itertools

import numpy as np
from numpy.random import Generator

from .shapes import CLUTTER, EXCAVATOR, PUMP, Builder, Shape


def excavator(rng: Generator) -> Shape:
    under, upper = Builder(EXCAVATOR), Builder(EXCAVATOR)
    track, gauge, deck = rng.uniform(1.6, 2.3), rng.uniform(1.15, 1.5), rng.uniform(0.75, 1.1)
    if rng.random() < 0.85:
        flat, top = track - rng.uniform(0.2, 0.5), deck - rng.uniform(0.05, 0.2)
        outline = [(-flat, 0), (flat, 0), (track, top / 2), (flat, top), (-flat, top), (-track, top / 2)]
        shoe = rng.uniform(0.4, 0.7)
        for side in (-1, 1):
            under.extrusion(outline, side * gauge, side * (gauge - shoe))
    else:
        _wheels(under, [-track + 0.6, track - 0.6], gauge, 1.05)
    under.box(-0.9, 0.9, -0.8, 0.8, 0.4, deck)

    tail, hood, half = rng.uniform(1.5, 2.8), deck + rng.uniform(0.8, 1.4), gauge * rng.uniform(0.88, 1)
    upper.box(-tail, -0.2, -half, half, deck, hood, rng.uniform(0.85, 1))
    upper.tube((-tail + half * 0.7, 0, deck), (-tail + half * 0.7, 0, hood - 0.1), half * rng.uniform(1.2, 2))
    upper.box(-0.2, rng.uniform(0.8, 1.4), -half, -0.35, deck, deck + rng.uniform(0.4, 1))
    cab, nose = deck + rng.uniform(1.6, 2), rng.uniform(1.2, 1.7)
    upper.extrusion(
        [(-0.3, deck), (nose, deck), (nose, cab - 0.8), (nose - 0.35, cab), (-0.3, cab)], 0.3, half
    )

    boom, thick = rng.uniform(4, 6.2), rng.uniform(0.25, 0.5)
    pitch = rng.uniform(0.1, 1.1)
    foot = np.array([0.4, -0.05, deck + 0.5])
    knee = foot + _reach(boom * 0.48, pitch + 0.35)
    elbow = knee + _reach(boom * 0.56, pitch - 0.3)
    arm, arm_pitch = rng.uniform(2, 3.2), rng.uniform(-2.1, -0.3)
    wrist = elbow + _reach(arm, arm_pitch)
    wrist[2] = max(wrist[2], 1.0)
    upper.beam(knee, foot, thick, thick * 1.5, 0.7)
    upper.beam(knee, elbow, thick, thick * 1.5, 0.6)
    upper.beam(elbow - _reach(0.6, arm_pitch), wrist, thick * 0.8, thick * 1.3, 0.55)
    upper.tube(knee + np.array([0, 0, 0.5]), elbow - _reach(0.6, arm_pitch), 0.13)
    for side in (-0.35, 0.35):
        upper.tube(foot + np.array([0.7, side, -0.4]), knee + np.array([0, side, 0]), 0.13)
    curl, radius, bucket = rng.uniform(0, 2 * np.pi), rng.uniform(0.45, 0.7), rng.uniform(0.3, 0.7)
    rim = [wrist + _reach(radius, curl + turn) for turn in np.linspace(0, np.pi, 5)]
    upper.extrusion([(x, z - 0.3) for x, _, z in rim], -bucket, bucket, closed=False)
    slew = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else 0.0
    return Shape.join([under.shape(), upper.shape().placed(heading=slew)]).placed(
        scale=rng.uniform(0.65, 1.1)
    )


def concrete_pump(rng: Generator) -> Shape:
    parts = Builder(PUMP)
    length = rng.uniform(8, 12)
    _lorry(rng, parts, length)
    mast = length - rng.uniform(2.8, 3.5)
    parts.box(0.8, mast, -1.2, 1.2, 1.1, rng.uniform(1.5, 2))
    parts.box(-0.5, 0.5, -0.5, 0.5, 0.6, 1.5, 1.6)
    joint = np.array([mast, 0, rng.uniform(3, 3.7)])
    parts.tube((mast, 0, 1.2), joint, rng.uniform(0.8, 1.3))
    working = rng.random() < 0.6
    for x, side in itertools.product((mast, 1.5), (-1, 1)):
        pad = (x + (1 if x == mast else -1) * working, side * (rng.uniform(2.4, 3.6) if working else 1.25))
        parts.beam((x, side * 0.8, 1.2), (*pad, 1.2), 0.25, 0.35)
        parts.tube((*pad, 0 if working else 0.5), (*pad, 1.6), 0.2)
    pitch = rng.uniform(1.6, 2.2)
    for section in range(rng.integers(3, 5)):
        size = 0.5 - 0.08 * section
        if working:
            tip = joint + _reach(rng.uniform(3.5, 6), pitch + section * rng.uniform(0.6, 0.85))
            tip[2] = max(tip[2], 4)
        else:
            tip = np.array([mast * (section % 2), rng.uniform(-0.5, 0.5), joint[2] - 0.25])
        parts.beam(joint, tip, size * 0.8, size, 0.8)
        parts.tube(joint + np.array([0, 0.35, 0]), tip + np.array([0, 0.35, 0]), 0.13)
        joint = tip
    if working:
        parts.tube(joint, joint - np.array([0, 0, 3]), 0.13)
    return parts.shape()


def road_vehicle(rng: Generator) -> Shape:
    """A car, a van or a lorry: clutter that is not to be taken for plant."""
    parts = Builder(CLUTTER)
    if rng.random() < 0.25:
        length = rng.uniform(5.5, 11)
        _lorry(rng, parts, length)
        if rng.random() < 0.25:
            parts.tube((0, 0, 2.2), (length - 2.3, 0, 2.2), 2.2)
        else:
            parts.box(0, length - 2.2, -1.2, 1.2, rng.uniform(0.5, 1.2), rng.uniform(1.6, 3.6))
        return parts.shape()
    length, half, roof = rng.uniform(3.8, 5.6), rng.uniform(0.85, 1), rng.uniform(1.4, 2.3)
    back, bonnet = rng.uniform(0.05, 1.1), length - rng.uniform(0.7, 1.2)
    parts.box(0, length, -half, half, 0.25, 0.9, 0.95)
    parts.extrusion([(0.1, 0.9), (back, roof), (bonnet - 0.7, roof), (bonnet, 0.9)], 0.1 - half, half - 0.1)
    _wheels(parts, [0.8, length - 0.8], half, 0.65)
    return parts.shape()


def _lorry(rng: Generator, parts: Builder, length: float) -> None:
    back, top = length - rng.uniform(1.7, 2.2), rng.uniform(2.6, 3.2)
    parts.box(0, length, -0.5, 0.5, 0.7, 1.1)
    parts.extrusion([(back, 0.8), (length, 0.6), (length, 1.9), (length - 0.3, top), (back, top)], -1.2, 1.2)
    _wheels(parts, [length - 1.3, 1.6, 2.9, length - 3][: rng.integers(2, 5)], 1.25, 1.05)


def _wheels(parts: Builder, axles: list[float], half_width: float, diameter: float) -> None:
    for x, side in itertools.product(axles, (-1, 1)):
        outer, inner = side * half_width, side * (half_width - 0.35 * diameter)
        parts.tube((x, outer, diameter / 2), (x, inner, diameter / 2), diameter)


def _reach(length: float, pitch: float) -> np.ndarray:
    return length * np.array([np.cos(pitch), 0, np.sin(pitch)])
