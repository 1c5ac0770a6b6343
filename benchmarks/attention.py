"""Attention at a real size, through the command line: the verdict, the time and the memory."""

import json
import shutil
import time

import workbench as wb
from benchmarks.measure import diagnosed_by_command, row, seconds

_SCORES = "s = q @ swapaxes(k, -1, -2) * scale; "
_PLAIN = _SCORES + "softmax(s) @ v"
_MOST_SECONDS, _MOST_MEGABYTES = 60, 2000
_SOUND_MEGABYTES = 500


def _by_heads(torch, weights_of, q, k, v, scale):
    """`weights_of` takes one head's scores and its number."""
    heads = (weights_of(q[h].float() @ k[h].float().T * scale, h) @ v[h].float() for h in range(len(q)))
    return torch.stack(list(heads)).half()


def _softmax(scores, _):
    return scores.softmax(-1)


def _faults(torch, q, k, v, scale):
    """For each fault: its name, the formula, the inputs that differ from the usual ones, and the output."""
    heads, keys = k.shape[:2]

    def attention(weights_of=_softmax, q=q, k=k, v=v):
        return _by_heads(torch, weights_of, q, k, v, scale)

    few = {"k": k[: heads // 4].clone(), "v": v[: heads // 4].clone()}
    formula = "softmax(q @ swapaxes(repeat(k, 4, axis=0), -1, -2) * scale) @ repeat(v, 4, axis=0)"
    yield "heads take turns", formula, few, attention(k=few["k"].repeat(4, 1, 1), v=few["v"].repeat(4, 1, 1))

    def top_left(scores, _):
        return scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf).softmax(-1)

    short = q[:, : keys * 3 // 4].clone()
    formula = _SCORES + "softmax(where(position(2, s) <= position(1, s) + size(2, s) - size(1, s), s, -inf)) @ v"
    yield "the mask starts at the top left", formula, {"q": short}, attention(top_left, q=short)

    def not_rescaled(scores, _):
        tiles = scores.unflatten(-1, (-1, 64))
        running = tiles.amax(-1, keepdim=True).cummax(-2).values
        return (tiles - running).exp().flatten(1) / (scores - running[:, -1]).exp().sum(-1, keepdim=True)

    yield "the output is not rescaled", _PLAIN, {}, attention(not_rescaled)

    sink = torch.linspace(5, 8, heads)

    def two_sinks(scores, head):
        return scores.exp() / (scores.exp().sum(-1, keepdim=True) + 2 * sink[head].exp())

    formula = "z = sink[:, None, None]; m = maximum(max(s, axis=-1, keepdims=True), z); p = exp(s - m); "
    formula = _SCORES + formula + "p / (sum(p, axis=-1, keepdims=True) + exp(z - m)) @ v"
    yield "the sink counts twice", formula, {"sink": sink}, attention(two_sinks)
    yield "the soft cap is ignored", _SCORES + "softmax(cap * tanh(s / cap)) @ v", {"cap": 2.0}, attention()

    table = torch.randperm(heads * keys // 128).reshape(heads, -1)
    pages = {name: x.reshape(-1, 128, x.shape[-1]) for name, x in (("k", k), ("v", v))}
    paged = {name: f"reshape(take({name}, table, axis=0), {tuple(k.shape)})" for name in pages}
    formula = f"softmax(q @ swapaxes({paged['k']}, -1, -2) * scale) @ {paged['v']}"
    used = {name: x[table, :96].flatten(1, 2) for name, x in pages.items()}
    yield "the tail of each page is skipped", formula, pages | {"table": table}, attention(**used)

    codes = {"k": k.to(torch.float8_e4m3fn), "v": v.to(torch.float8_e4m3fn)}
    formula = "softmax(q @ swapaxes(k * k_scale, -1, -2) * scale) @ (v * v_scale)"
    yield "the cache's scales are ignored", formula, codes | {"k_scale": 0.3, "v_scale": 0.6}, attention(**codes)


def _inputs(torch, heads, length):
    return {name: torch.randn(heads, length, 128).half() for name in "qkv"} | {"scale": 128**-0.5}


def _measured(run, name, case):
    folder = wb.save(case, run.folder / "attention")
    started = time.perf_counter()
    printed, megabytes = diagnosed_by_command(folder)
    taken, result = time.perf_counter() - started, json.loads(printed)
    shutil.rmtree(folder)
    row(name, seconds(taken), f"{megabytes:.0f} MB")
    print(f"      {result['verdict']}: {result['summary']}", flush=True)
    return result["verdict"], taken, megabytes


def attention(run):
    """faults of attention at 32 x 2048 x 128, and a correct one at 32 x 4096 x 128; needs torch"""
    try:
        import torch
    except ImportError:
        return
    torch.manual_seed(run.seed)
    heads, length = (8, 256) if run.quick else (32, 2048)
    inputs = _inputs(torch, heads, length)
    for name, formula, others, y in _faults(torch, **inputs):
        verdict, taken, megabytes = _measured(run, name, wb.Case(formula, inputs | others, y))
        met = verdict == "defect" and taken < _MOST_SECONDS and megabytes < _MOST_MEGABYTES
        run.require(f"explained in {_MOST_SECONDS} s and 2 GB: {name}", f"{verdict}, {seconds(taken)}", met)
    inputs = _inputs(torch, heads, 2 * length)
    verdict, _, megabytes = _measured(run, "no fault", wb.Case(_PLAIN, inputs, _by_heads(torch, _softmax, **inputs)))
    met = verdict == "correct" and megabytes < _SOUND_MEGABYTES
    run.require(f"correct attention needs under {_SOUND_MEGABYTES} MB", f"{verdict}, {megabytes:.0f} MB", met)
