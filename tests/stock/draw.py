"""Random operands. Floats are drawn in float64, and each call converts them to the dtype that it runs in."""

import numpy as np

SPECIAL = np.array([0.0, -0.0, 0.1, 0.5, 1.5, 2.5, -2.5, 30.0, -30.0, np.inf, -np.inf, np.nan])


class Draw:
    """Without a shape, a tensor has four rows of `width`."""

    def __init__(self, seed, width=6):
        self.random, self.width = np.random.default_rng([seed, width]), width

    def real(self, *shape):
        return self.random.normal(0, 2, shape or (4, self.width))

    def unit(self, *shape):
        return self.random.uniform(0.05, 0.95, shape or (4, self.width))

    def whole(self, low, high, *shape):
        return self.random.integers(low, high, shape or (4, self.width))

    def wide(self):
        """A row each from -20 to 20, from -4 to 4, from -1 to 1, and very near zero."""
        rows = self.random.uniform(-1, 1, (4, self.width)) * [[20], [4], [1], [1]]
        rows[3] *= 10 ** self.random.uniform(-6, 0, self.width)
        return rows
