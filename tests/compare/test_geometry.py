import numpy as np
import pytest

import workbench as wb
from workbench.compare import geometry
from workbench.compare.gaps import gaps_of, in_view
from workbench.compare.geometry import geometry_of


def marked(shape, index):
    mask = np.zeros(shape, bool)
    mask[index] = True
    return mask


@pytest.mark.parametrize("seed", range(40))
def test_the_map_counts_every_element_in_its_own_cell(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(geometry, "BLOCK", int(random.choice([250, 256, 4096])))
    shape = [(50_001,), (3, 9001), (401, 67), (5, 1, 33, 130), (5000, 3)][seed % 5]
    mask = random.random(shape) < random.choice([1e-3, 0.5, 1])
    grid = (found := geometry_of(mask)).map
    rows, columns = np.nonzero(mask.reshape(grid.rows, grid.columns))
    counts = np.zeros_like(grid.counts)
    np.add.at(counts, (rows // grid.cell[0], columns // grid.cell[1]), 1)
    assert (grid.counts == counts).all() and grid.capacity.sum() == mask.size
    assert [found.first, found.last] == np.flatnonzero(mask)[[0, -1]].tolist()
    assert not found.patterns


def test_one_element_in_a_hundred_million_shows():
    found = geometry_of(marked((10_000, 10_000), (7_777, 9_999)))
    height, width = found.map.cell
    assert np.argwhere(found.map.counts).tolist() == [[7_777 // height, 9_999 // width]]


@pytest.mark.parametrize(
    ("shape", "index", "text"),
    [
        ((64, 1021), np.s_[:, 992:], "index on axis 1 is 992 or more: the last 29 of 1,021, after whole tiles of 32"),
        ((70, 50), np.s_[64:], "index on axis 0 is 64 or more: the last 6 of 70, after whole tiles of 8 (or of any"),
        ((2_000_003,), np.s_[2_000_000:], "position is 2,000,000 or more: the last 3"),
        ((40, 300), np.s_[10:20], "index on axis 0 is from 10 to 19 of 0 to 39"),
        ((40, 300), np.s_[:, 17], "index on axis 1 is 17 of 0 to 299"),
        ((40, 300), np.s_[:, [3, 250]], "index on axis 1 is 3 or 250"),
        ((8, 1024), np.s_[:, 31::32], "index on axis 1, modulo 32, is 31"),
        ((3_000_000,), np.s_[1::2], "position, modulo 2, is 1"),
        ((4096,), np.arange(4096) % 256 >= 192, "position, modulo 256, is 192 to 255"),
    ],
)
def test_patterns(shape, index, text):
    assert any(pattern.text.startswith(text) for pattern in geometry_of(marked(shape, index)).patterns)


@pytest.mark.parametrize("seed", range(60))
def test_gaps_agree_with_a_mask_of_the_view(seed):
    random = np.random.default_rng(seed)
    shape, strides = (tuple(random.integers(0, top, seed % 4).tolist()) for top in (5, 14))
    before = np.zeros(200, np.int16)
    after = (random.random(200) < 0.1).astype(np.int16)
    output = wb.Output(before.dtype, shape, strides, seed % 7, after, before)
    inside = np.zeros(200, bool)
    for index in np.ndindex(shape):
        inside[output.offset + sum(i * step for i, step in zip(index, strides))] = True
    changed, found = np.flatnonzero(after * ~inside), gaps_of(output)
    assert (found.total, found.changed, found.first) == ((~inside).sum(), len(changed), changed[0])
    assert (in_view(output, np.arange(200)) == inside).all()


def test_gaps_are_not_called_intact_without_the_storage_before():
    assert gaps_of(wb.Output.of(np.zeros(8)[::2])).changed is None
