"""Operators that move values: gathering, scattering, joining, padding and changes of shape."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

import numpy as np

from workbench.case import Tensor
from workbench.formula.catalogue.arguments import Arguments, require
from workbench.formula.catalogue.entry import Operator
from workbench.messages import tr

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "edge": "edge"} | {
    "circular": "wrap", "wrap": "wrap", "symmetric": "symmetric",
}  # fmt: skip
_OVERWRITES = (None, "none", 0)


def _distinct(a: Arguments, axis: int | None) -> None:
    index = a.tensor("index").array
    ordered = np.moveaxis(np.sort(index, axis), axis or 0, 0)
    require((ordered[1:] != ordered[:-1]).all(), tr("repeated indices leave open which update is kept"))


def _scatter(a: Arguments) -> str:
    if a.value("reduce") in _OVERWRITES:
        _distinct(a, a.axis())
        return f"scatter(x, index, updates, axis={a.axis()})"
    return f"{a.select('reduce', {'add': 'scatter_add', 1: 'scatter_add'})}(x, index, updates, axis={a.axis()})"


def _index_copy(a: Arguments) -> str:
    _distinct(a, None)
    return f"index_copy(x, index, updates, axis={a.axis() if a.parameter('axis') else 0})"


def _index_add(a: Arguments) -> str:
    operands = f"x, index, alpha * updates, axis={a.axis() if a.parameter('axis') else 0}"
    if a.parameter("axis") or a.out.dtype.name not in ("float16", "bfloat16"):
        return f"index_add({operands})"
    practice = tr("atomic additions in the output's own dtype, as in CANN's ScatterAdd")
    return a.or_practice(f"index_add({operands})", f"index_add({operands}, accumulate={a.out.dtype.name!r})", practice)


def _embedding(a: Arguments) -> str:
    require(a.whole("index"), tr("the indices must be integers"))
    return "take(weight, index, axis=0)"


def _one_hot(a: Arguments) -> str:
    axis = a.axis(rank=a.rank() + 1) if a.parameter("axis") else a.rank()
    index, on, off = ("x", "on", "off") if a.has("on") else ("x", "1", "0")
    if a.framework == "onnx":
        index, on, off = f"where(x < 0, x + size({axis}), x)", "values[1]", "values[0]"
    return f"where(expand_dims({index}, {axis}) == position({axis}), {on}, {off})"


def _joined(a: Arguments, name: str) -> str:
    return f"{name}([{', '.join(a.members())}], {a.integer('axis')})"


def _stack(a: Arguments) -> str:
    """A kernel's table may merge the new axis with a neighbour, since TTK compares flat buffers."""
    merged = a.framework == "cann" and len(a.out.shape) == a.rank()
    return f"reshape({_joined(a, 'stack')}, {a.out.shape})" if merged else _joined(a, "stack")


def _split(a: Arguments) -> str:
    axis = a.axis()
    length, sizes = a.shape()[axis], a.ints("sizes")
    listed = isinstance(a.value("sizes"), tuple)
    if not listed:
        step = sizes[0] if sizes else -(-length // (a.integer("count") if a.has("count") else len(a.case.outputs)))
        sizes = (step,) * -(-length // step)
    a.given("count")
    require(sizes, tr("it gives no parts"))
    ends = [0, *itertools.accumulate(length - sum(sizes) - 1 if size == -1 else size for size in sizes)]
    parts = [f"x[{':, ' * axis}{start}:{stop}]" for start, stop in itertools.pairwise(ends)]
    return f"({', '.join(parts)},),"


def _pad(mode: str | None) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        flat, rank = a.ints("padding"), a.rank()
        if a.framework == "onnx":
            widths = tuple(zip(flat[:rank], flat[rank:], strict=True))
        else:
            widths = tuple(zip(flat[::2], flat[1::2], strict=True))
            widths = widths if a.framework == "cann" else ((0, 0),) * (rank - len(widths)) + widths[::-1]
        fill = "value" if a.has("value") else 0
        return f"extend(x, {fill}, {widths}, mode={mode or a.select('mode', _PAD_MODES)!r})"

    return formula


def _slice(a: Arguments) -> str:
    starts, ends = (a.ints(role) or (None,) for role in ("start", "end"))
    spans = [":"] * a.rank()
    for axis, *span in zip(a.ints("axis") or range(a.rank()), starts, ends, a.ints("step") or itertools.repeat(1)):
        spans[axis] = ":".join("" if part is None else str(part) for part in span).removesuffix(":1")
    return f"x[{', '.join(spans)}]"


def _subscript(a: Arguments) -> str:
    if isinstance(a.given("index"), Tensor):
        require(a.dtype("index").kind == "i", tr("only a tensor of integers is understood as an index"))
        return "take(x, index, axis=0)"
    key = a.value("index")
    require(
        type(key) in (int, str) and re.fullmatch(r"([-0-9:, .]|None)+", str(key)), tr("the index is not understood")
    )
    return f"x[{key},]"


def _view(a: Arguments) -> str:
    require(a.dtype() == a.out.dtype, tr("a view as another dtype is not understood"))
    return f"reshape(x, {a.out.shape})"


def _dropout(a: Arguments) -> str:
    require(not a.flag("training") or a.value("rate") == 0, tr("in training, its result is random"))
    a.given("rate")
    return "x"


def _roll(a: Arguments) -> str:
    axes = a.ints("axis")
    return f"roll(x, {a.ints('shifts')}, {axes or None})"


def _repeat_interleave(a: Arguments) -> str:
    return f"repeat(x, {a.integer('repeats')}, {a.integer('axis') if a.has('axis') else None})"


def _triangle(a: Arguments) -> str:
    upper = a.flag("upper") if a.framework == "onnx" else a.entry.operator.name == "triu"
    return f"{'triu' if upper else 'tril'}(x, diagonal)"


def _trans_data(a: Arguments) -> str:
    """Readers undo device layouts where they can, which leaves a copy."""
    tiled = a.has("dstformat") and a.value("dstformat") == "FRACTAL_NZ" and len(a.out.shape) == a.rank() + 2
    if a.shape() == a.out.shape:
        return "x"
    require(tiled, tr("only the conversion to FRACTAL_NZ is understood"))
    *batch, across, down, height, width = a.out.shape
    padded = f"pad(pad(x, 0, multiple={width}, axis=-1), 0, multiple={height}, axis=-2)"
    return f"moveaxis(reshape({padded}, {(*batch, down, height, across, width)}), -2, -4)"


def _along(text: str) -> Callable[[Arguments], str]:
    return lambda a: text.format(a.axis())


def _gather(a: Arguments) -> str:
    """Where the index is shorter than `x`, gather reads the start of `x`. NumPy would broadcast the index."""
    require(a.rank() == a.rank("index") > 0, tr("the index and the input must have the same rank, above 0"))
    spans = []
    for axis, (length, used) in enumerate(zip(a.shape(), a.shape("index"))):
        require(
            axis == a.axis() or used <= length, tr("the index is longer than the input along axis {axis}", axis=axis)
        )
        spans.append(":" if axis == a.axis() or used == length else f":{used}")
    read = "x" if set(spans) == {":"} else f"x[{', '.join(spans)}]"
    return f"take_along_axis({read}, index, axis={a.axis()})"


def _pads(word: str) -> str:
    return "|".join(f"{word}Pad{rank}d" for rank in (1, 2, 3)) + "(x, @padding)"


# fmt: off
OPERATORS = (
    Operator("index_select", _along("take(x, index, axis={})"), "IndexSelect|GatherV2(x, #dim, index)",
             "GatherV2(x, indices, axis, batch_dims=0, is_preprocessed=False, negative_index_support:_=False)",
             "index_select(x, dim, index)", "Gather(data:x, indices, axis=0) -> output"),
    Operator("embedding", _embedding, "Embedding(weight, indices)", "Embedding(x:weight, indices)",
             "embedding(input:index, weight, padding_idx:_=None, max_norm=None, norm_type:_=2.0,"
             "scale_grad_by_freq:_=False, sparse:_=False);"
             "embedding(weight, indices, padding_idx:_=-1, scale_grad_by_freq:_=False, sparse:_=False)"),
    Operator("take", "take(x, index)", "Take(x, index)", "", "take(x, index)"),
    Operator("gather", _gather, "Gather(x, #dim, index)",
             "GatherElements(x, index, dim=0)", "gather(x, dim, index, sparse_grad:_=False)",
             "GatherElements(data:x, indices, axis=0) -> output"),
    Operator("scatter", _scatter,
             "Scatter(x, #dim, index, src, reduce=0); ScatterValue(x, #dim, index, $value:updates, reduce=0)",
             "ScatterElements|ScatterElementsV2(data:x, indices, updates, axis=0, reduction:reduce='none',"
             "include_self=True)", "scatter(x, dim, index, src, reduce=None)",
             "ScatterElements(data:x, indices, updates, axis=0, reduction:reduce='none') -> output"),
    Operator("scatter_add", _along("scatter_add(x, index, updates, axis={})"), "ScatterAdd(x, #dim, index, src)", "",
             "scatter_add(x, dim, index, src)"),
    Operator("index_add", _index_add,
             "IndexAdd(x, #dim, index, source, $alpha=1); TfScatterAdd(varRef:x, indices, updates) -> varRef",
             "InplaceIndexAdd(var:x, indices, updates, alpha=1, axis=None) -> var;"
             "ScatterAdd(var:x, indices, updates, use_locking=False) -> var",
             "index_add(x, dim, index, source, alpha=1)"),
    Operator("index_copy", _index_copy, "IndexCopy(x, #dim, index, source)",
             "ScatterUpdate(var:x, indices, updates, use_locking=False) -> var", "index_copy(x, dim, index, source)"),
    Operator("index_fill", _along("index_copy(x, index, value, axis={})"),
             "IndexFill(x, #dim, index, $value); IndexFillTensor(x, #dim, @index, $value)", "",
             "index_fill(x, dim, index, value)"),
    Operator("one_hot", _one_hot, "OneHot(x, #numClasses:_, onValue:on, offValue:off, axis=-1)",
             "OneHot(x, depth:_, on_value:on, off_value:off, axis=-1)", "one_hot(tensor:x, num_classes:_=-1)",
             "OneHot(indices:x, depth:_, values, axis=-1) -> output"),
    Operator("cat", lambda a: _joined(a, "concatenate"), "Cat(*tensors:x, dim=0)",
             "ConcatD|ConcatV2(*x:x, concat_dim:axis, N:_=None); Concat(concat_dim:axis, *x:x, N:_=None)",
             "cat|concat|concatenate(*tensors:x, dim=0)", "Concat(*inputs:x, axis)"),
    Operator("stack", _stack, "Stack(*tensors:x, dim=0)", "Pack(*x:x, axis=0, N:_=None)",
             "stack(*tensors:x, dim=0)"),
    Operator("split", _split, "SplitTensor(x, #splitSections:sizes, #dim); SplitWithSize(x, @splitSize:sizes, #dim)",
             "Split(split_dim:axis, x, num_split:count); SplitD(x, split_dim:axis, num_split:count);"
             "SplitV(x, size_splits:sizes, split_dim:axis, num_split:count=None)",
             "split|split_with_sizes(x, split_size_or_sections:sizes, dim=0); chunk(x, chunks:count, dim=0)",
             "Split(input:x, split:sizes=None, axis=0, num_outputs:count=None) -> outputs"),
    Operator("permute", lambda a: f"transpose(x, {a.ints('order') or None})", "Permute(x, @dims:order)",
             "Transpose|TransposeD(x, perm:order)", "permute(x, dims:order); t", "Transpose(data:x, perm:order=None)"),
    Operator("swapaxes", lambda a: f"swapaxes(x, {a.axis('dim0')}, {a.axis('dim1')})",
             torch="transpose|swapaxes(x, dim0, dim1)"),
    Operator("reshape", lambda a: f"reshape(x, {a.out.shape})", "Flatten(x, #axis:_)",
             "Reshape(x, shape:_, axis=0, num_axes=-1)",
             "reshape(x, shape:_); flatten(x, start_dim:_=0, end_dim:_=-1); squeeze|unsqueeze(x, dim:_=None)",
             "Reshape(data:x, shape:_, allowzero:_=0); Flatten(input:x, axis:_=1);"
             "Squeeze|Unsqueeze(data:x, axes:_=None)"),
    Operator("view", _view, torch="view|view_as(x, shape:_)"),
    Operator("getitem", _subscript, torch="getitem(x, index)"),
    Operator("dropout", _dropout, torch="dropout(x, p:rate=0.5, training=True, inplace=False)"),
    Operator("broadcast_to", lambda a: f"broadcast_to(x, {a.out.shape})", "Expand(x, @size:_)",
             "BroadcastTo|Expand(x, shape:_=None)", "broadcast_to|expand|expand_as(x, size:_)",
             "Expand(input:x, shape:_)"),
    Operator("tile", lambda a: f"tile(x, {a.ints('repeats')})", "Repeat(x, @repeats)", "Tile(x, multiples:repeats)",
             "tile(x, dims:repeats); repeat(x, repeats)", "Tile(input:x, repeats)"),
    Operator("repeat_interleave", _repeat_interleave,
             "RepeatInterleaveInt(x, #repeats, #outputSize:_);"
             "RepeatInterleaveIntWithDim(x, #repeats, #dim, #outputSize:_)", "",
             "repeat_interleave(x, repeats, dim=None, output_size:_=None)"),
    Operator("flip", lambda a: f"flip(x, {a.ints('axis')})", "Flip(x, @dims)", "ReverseV2(x, axis)", "flip(x, dims)"),
    Operator("roll", _roll, "Roll(x:x, @shifts, @dims=None)", "Roll(x, shifts, dims=None)",
             "roll(x, shifts, dims=None)"),
    Operator("slice", _slice,
             "Slice(x, #dim, #start, #end, #step); SliceV2(x, @starts:start, @ends:end, @axes=None, @steps:step=None)",
             "", "slice(x, dim=0, start=None, end=None, step=1)",
             "Slice(data:x, starts:start, ends:end, axes=None, steps:step=None) -> output"),
    Operator("pad", _pad(None), "", "PadV3(x, paddings, constant_values:value=None, mode='constant',"
             "paddings_contiguous=True); MirrorPad(x, paddings, mode)",
             "pad(x, pad:padding, mode='constant', value=None)",
             "Pad(data:x, pads, constant_value:value=None, axes=None, mode='constant') -> output"),
    Operator("constant_pad", _pad("constant"), "ConstantPadNd(x, @pad:padding, $value=0)",
             "Pad(x, paddings); PadV2(x, paddings, constant_values:value)", "constant_pad_nd(x, pad:padding, value=0)"),
    Operator("reflection_pad", _pad("reflect"), _pads("Reflection")),
    Operator("replication_pad", _pad("edge"), _pads("Replication")),
    Operator("circular_pad", _pad("wrap"), "CircularPad2d|CircularPad3d(x, @padding)"),
    Operator("trans_data", _trans_data, cann="TransData(src:x, src_format:_=None, dst_format=None, src_subformat=0,"
             "dst_subformat=0, groups=1) -> dst"),
    Operator("tril", _triangle, "Tril(x, diagonal=0)", "Tril(x, diagonal=0)", "tril(x, diagonal=0)"),
    Operator("triu", _triangle, "Triu(x, diagonal=0)", "Triu(x, diagonal=0)", "triu(x, diagonal=0)",
             "Trilu(input:x, k:diagonal=0, upper=1) -> output"),
)
# fmt: on
