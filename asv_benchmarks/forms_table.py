"""Time the forms that users hold, each beside the line of NumPy, PyTorch, JAX, pandas or Polars that does the same.

python asv_benchmarks/forms_table.py [WORD...] [--write docs]

Words pick the rows whose names hold them all. The exit status is 1 if a row misses its target or loses to a peer.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from benchmarks import forms
from benchmarks.forms import CASES, LARGE, MEMBERS, Case
from benchmarks.workloads import best_times, one_read
from reporting import describe_machine, figure, markdown_table, replace_section

Peers = dict[str, Callable[[], object]]

_TORCH = {"mean": lambda x: x.mean(0), "median": lambda x: x.median(0).values}
_JAX = {"mean": lambda x: sum(x) / len(x), "median": lambda x: jnp.median(jnp.stack(x), 0)}
_NUMPY = {"mean": lambda x: sum(x) / len(x), "median": lambda x: np.median(x, 0)}
_LOOPS = 200  # a small call is too short to time alone
_NOISE = 1.05


def _plain(values: object) -> np.ndarray:
    return values.float().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _jitted(function: Callable, members: list) -> Callable[[], object]:
    compiled, held = jax.jit(function), [jnp.asarray(_plain(member)) for member in members]
    return lambda: compiled(held).block_until_ready()


def _network_peers(case: Case) -> Peers:
    """For members whose classes lie on axis 1."""
    rule, held = case.rule, [torch.as_tensor(member) for member in case.given]
    if rule == "product":
        return {"PyTorch": lambda: sum(held).softmax(1), "JAX": _jitted(lambda x: jax.nn.softmax(sum(x), 1), held)}
    if case.call.keywords.get("input") == "logits":
        return {
            "PyTorch": lambda: _TORCH[rule](torch.stack(held).softmax(2, dtype=torch.float32)),
            "JAX": _jitted(lambda x: _JAX[rule]([jax.nn.softmax(member, 1) for member in x]), held),
        }
    peers = {"PyTorch": lambda: _TORCH[rule](torch.stack(held))}
    return peers | {"JAX": _jitted(_JAX[rule], held)} if held[0].dtype == torch.float32 else peers


def _binary_peers(case: Case) -> Peers:
    rule, x, shares = case.rule, case.given, np.full(MEMBERS, 1 / MEMBERS, "float32")
    if isinstance(x, np.ndarray):
        return {"NumPy": lambda: x @ shares if rule == "mean" else np.median(x, 1)}
    if isinstance(x, list):
        return {"NumPy": lambda: _NUMPY[rule](x), "JAX": _jitted(_JAX[rule], x)}
    return {"Polars": x.mean_horizontal} if hasattr(x, "mean_horizontal") else {"pandas": lambda: x.mean(axis=1)}


def _frame_peers(case: Case) -> Peers:
    x = case.given
    return {"Polars" if hasattr(x[0], "mean_horizontal") else "pandas": lambda: sum(x[1:], x[0]) / MEMBERS}


def _small_peers(case: Case) -> Peers:
    x = case.given
    if isinstance(x, list):
        return {"NumPy": lambda: sum(x) / MEMBERS}
    if isinstance(x, torch.Tensor):
        return {"PyTorch": lambda: x.mean(0)}
    if isinstance(x, np.ndarray):
        logits = torch.from_numpy(x)
        return {"PyTorch": lambda: logits.softmax(-1).mean(0)}
    if isinstance(x["m0"], list):
        return {"NumPy": lambda: np.array(list(x.values())).mean(0)}
    return {"NumPy": lambda: sum(x.values()) / MEMBERS}


_PEERS = {
    **dict.fromkeys((forms.logits, forms.halves, forms.images), _network_peers),
    **dict.fromkeys((forms.batches, forms.request), _small_peers),
    forms.binary: _binary_peers,
    forms.frames: _frame_peers,
}


def _repeat(call: Callable[[], object]) -> None:
    for _ in range(_LOOPS):
        call()


def measure(name: str) -> tuple[list[str], bool]:
    """A row of the table, and whether it meets its target and beats every peer."""
    target, build = CASES[name]
    case = build()
    peers = _PEERS[build.func](case)
    for peer in peers.values():
        np.testing.assert_allclose(_plain(case.call()), _plain(peer()), atol=1e-2 if "16" in name else 1e-4)
    calls = {"ours": case.call, **peers}
    if name in LARGE:
        seconds = best_times(calls | {"read": one_read(np.ones(case.values, "float32"))}, 3, pause=0.1)
    else:
        seconds = best_times({who: partial(_repeat, call) for who, call in calls.items()}, 15)
    unit, fastest = seconds.get("read", 1e-6 * _LOOPS), min(peers, key=seconds.__getitem__)
    ours, theirs = seconds["ours"] / unit, seconds[fastest] / unit
    is_met = ours <= min(target, _NOISE * theirs) if name in LARGE else ours <= target * theirs
    print(
        f"{'ok  ' if is_met else 'MISS'} {name}: {ours:.2f}, {fastest} {theirs:.2f}; target {target}", file=sys.stderr
    )
    return [name, figure(ours), f"{figure(theirs)} {fastest}"], is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="the folder of measurements.md")
    options = parser.parse_args()
    results = {name: measure(name) for name in CASES if all(word in name for word in options.words)}
    if not results:
        parser.error(f"no row holds all those words; the rows are {', '.join(CASES)}")
    parts = [describe_machine("fastfusion", "numba", "numpy", "torch", "jax", "pandas", "polars")]
    for heading, is_large in (("Input, in reads", True), ("Through a scorer, 7x10, in µs", False)):
        if rows := [row for name, (row, _) in results.items() if (name in LARGE) == is_large]:
            parts.append(markdown_table([heading, "fastfusion", "Fastest peer"], rows))
    print(text := "\n\n".join(parts))
    if options.write:
        replace_section(options.write / "measurements.md", "forms", text)
    sys.exit(not all(is_met for _, is_met in results.values()))


if __name__ == "__main__":
    main()
