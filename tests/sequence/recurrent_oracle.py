"""The recurrent cells in plain PyTorch, a sample and a step at a time, and the means to compare with them."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import nervure as nv

CELLS = ["rnn", "lstm", "gru", "gru_before"]
GATES = {"rnn": 1, "lstm": 4, "gru": 3, "gru_before": 3}
ACTIVATIONS = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "hardsigmoid": lambda x: (x / 6 + 0.5).clamp(0, 1),
    "hardsigmoid_0.2": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "softsign": F.softsign,
    "identity": lambda x: x,
}
WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def operands(cell, steps, batch, inputs, hidden, dtype=np.float64, attention=False):
    rng, rows, scale = np.random.default_rng(0), GATES[cell] * hidden, max(hidden, 1) ** -0.5
    arrays = {
        "input": rng.standard_normal((steps, batch, inputs)),
        "h0": rng.standard_normal((batch, hidden)),
        "weight_ih": rng.uniform(-1, 1, (rows, inputs)),
        "weight_hh": rng.uniform(-scale, scale, (rows, hidden)),
        "bias_ih": rng.uniform(-1, 1, rows),
        "bias_hh": rng.uniform(-1, 1, rows),
    }
    if cell == "lstm":
        arrays["c0"] = rng.standard_normal((batch, hidden))
    if attention:
        arrays["attention"] = rng.random((steps, batch))
    return {name: array.astype(dtype) for name, array in arrays.items()}


def ours(cell, arrays, **options):
    """The outputs and each final state."""
    weights = [arrays.get(name) for name in WEIGHTS]
    options |= {name: arrays[name] for name in ("attention", "weight_hr") if name in arrays}
    if cell == "lstm":
        hx = (arrays["h0"], arrays["c0"]) if "h0" in arrays else None
        output, state = nv.sequence.lstm(arrays["input"], hx, *weights, **options)
        return output, *state
    run = nv.sequence.rnn if cell == "rnn" else partial(nv.sequence.gru, reset_after=cell == "gru")
    return run(arrays["input"], arrays.get("h0"), *weights, **options)


def plain(
    cell, arrays, lengths=None, reverse=False, activation="tanh", recurrent_activation="sigmoid",
    attention_on="state",
):  # fmt: skip
    f, g = ACTIVATIONS.get(activation, activation), ACTIVATIONS[recurrent_activation]
    x, (rows, hidden) = arrays["input"], arrays["weight_hh"].shape
    w, u, b, d = (arrays.get(name, x.new_zeros(rows)).unflatten(0, (GATES[cell], hidden)) for name in WEIGHTS)
    output = x.new_zeros((*x.shape[:2], hidden))
    hs, cs = (arrays.get(name, output.sum(0)).clone() for name in ("h0", "c0"))
    for n in range(x.shape[1]):
        h, c, times = hs[n].clone(), cs[n].clone(), range(len(x) if lengths is None else lengths[n])
        for t in reversed(times) if reverse else times:
            fed, held = w @ x[t, n] + b, u @ h + d
            total = fed + held
            if cell == "rnn":
                h = f(total[0])
            elif cell == "lstm":
                c = g(total[1]) * c + g(total[0]) * f(total[2])
                h = g(total[3]) * f(c)
            else:
                r, z = g(total[0]), g(total[1])
                new = f(fed[2] + (r * held[2] if cell == "gru" else u[2] @ (r * h) + d[2]))
                a = arrays["attention"][t, n] if "attention" in arrays else 0
                z = (1 - a) * z if attention_on == "state" else 1 - a * z
                h = z * h + (1 - z) * new
            output[t, n] = h
        hs[n], cs[n] = h, c
    return (output, hs, cs) if cell == "lstm" else (output, hs)


def evaluate(function, arrays, engine=torch, order=1):
    """The results, then the gradients of a fixed mix of them, or at order 2 of those gradients squared."""
    leaves = {name: engine.tensor(array, requires_grad=True) for name, array in arrays.items()}
    results, rng = function(leaves), np.random.default_rng(1)
    dtype, grad = arrays["input"].dtype, nv.grad if engine is nv else torch.autograd.grad
    loss = sum((y * engine.tensor(rng.standard_normal(tuple(y.shape)).astype(dtype))).sum() for y in results)
    grads = grad(loss, [*leaves.values()], allow_unused=True, create_graph=order == 2)
    if order == 2:
        grads = grad(
            sum((g * g).sum() for g in grads if g is not None), [*leaves.values()], allow_unused=True
        )
    found = {f"result {k}": y.detach().numpy() for k, y in enumerate(results)}
    for (name, array), g in zip(arrays.items(), grads, strict=True):
        found[name] = np.zeros_like(array) if g is None else g.detach().numpy()
    return found


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert found[name].shape == value.shape, name
        # Rounding grows with the longest sum and the steps, to a few hundred units in the last place.
        bound = 500 * np.finfo(found[name].dtype).eps * np.abs(value).max(initial=1)
        np.testing.assert_allclose(found[name], value, rtol=0, atol=bound, err_msg=name)


def assert_matches_plain(cell, arrays, engine=torch, order=1, recompute=False, **options):
    found = evaluate(partial(ours, cell, recompute=recompute, **options), arrays, engine, order)
    assert all(value.dtype == arrays["input"].dtype for value in found.values())
    exact = {name: array.astype(np.float64) for name, array in arrays.items()}
    assert_close(found, evaluate(partial(plain, cell, **options), exact, order=order))
