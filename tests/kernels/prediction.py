"""A finding is judged by what it predicts on inputs that the solver has not seen."""

import zlib

import numpy as np

import workbench as wb
from workbench.compare.distance import same_bits


def draw(kernel, seed, number):
    key = [seed, zlib.crc32(kernel.name.encode())]
    with np.errstate(all="ignore"):
        return kernel.run(np.random.default_rng(key), np.random.default_rng([*key, number]))


def predicts(formula, example):
    predicted, actual = wb.emulate(example.case, formula)["y"], example.case.outputs["y"].storage
    garbage = np.zeros(actual.size, bool) if example.garbage is None else example.garbage.ravel()
    if not np.array_equal(np.ma.getmaskarray(predicted), garbage):
        return False
    got, wanted = np.ma.getdata(predicted)[~garbage], actual[~garbage]
    if example.noise:
        return np.allclose(got.astype(float), wanted.astype(float), *example.noise, equal_nan=True)
    return bool(same_bits(got, wanted).all())
