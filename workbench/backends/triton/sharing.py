"""Memory that several programs of one launch use. The interpreter runs them in order, and a device does not."""

from __future__ import annotations

import numpy as np


class SharedStorage:
    """The plain loads and stores of one storage in one launch. Programs count from 1, and 0 is none."""

    def __init__(self, size: int) -> None:
        self._first_reader = np.zeros(size, np.int32)
        self._last_writer = np.zeros(size, np.int32)

    def load(self, elements: np.ndarray, program: int) -> bool:
        """Returns whether another program stored some of them."""
        self._first_reader[elements[self._first_reader[elements] == 0]] = program
        return _has_another(self._last_writer[elements], program)

    def store(self, elements: np.ndarray, changed: np.ndarray, program: int) -> bool:
        """Returns whether another program used one that changes. Several may store the same value."""
        users = np.concatenate([self._first_reader[elements[changed]], self._last_writer[elements[changed]]])
        self._last_writer[elements] = program
        return _has_another(users, program)


def _has_another(programs: np.ndarray, own: int) -> bool:
    return bool(((programs != 0) & (programs != own)).any())
