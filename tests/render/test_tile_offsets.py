import numpy as np
from edgesmith.edge_render.perf.space import GENERATORS


def test_offsets_are_zero_on_a_tile_edge_and_greatest_in_its_middle():
    offsets = GENERATORS["tile_offsets"][0](np.array([128.0, 64, 144]), np.array([64.0, 64, 100]))
    np.testing.assert_allclose(offsets, [[0, 0.5, 0.08], [0.5, 0.5, 0.14], [0, 0.5, 0.08]])
