"""RNN, GRU and LSTM, as one loop for each direction."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from loopwise import xp
from loopwise._api.flow import scan
from loopwise._neural.activations import elu, hardtanh, leaky_relu, relu, sigmoid, smooth_relu
from loopwise._neural.toolkit import full, iota, require
from loopwise.onnx._operators.table import chosen, implements

Activation = Callable[[Any], Any]

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "relu": (relu,),
    "tanh": (xp.tanh,),
    "sigmoid": (sigmoid,),
    "softsign": (lambda x: x / (1 + xp.abs(x)),),
    "softplus": (smooth_relu,),
    "leakyrelu": (leaky_relu, 0.01),
    "thresholdedrelu": (lambda x, alpha: xp.where(x < alpha, 0, x), 1.0),
    "elu": (elu, 1.0),
    "affine": (lambda x, alpha, beta: alpha * x + beta, 1.0, 0.0),
    "scaledtanh": (lambda x, alpha, beta: alpha * xp.tanh(beta * x), None, None),
    "hardsigmoid": (lambda x, alpha, beta: hardtanh(alpha * x + beta, 0, 1), 0.2, 0.5),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activation(name: str, supplies: Sequence[Iterator[float]], clip: float | None) -> Activation:
    function, *defaults = chosen("activations", name.lower(), _ACTIVATIONS)
    numbers = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
    if None in numbers:
        raise ValueError(f"{name} needs activation_alpha and activation_beta")
    return lambda x: function(x if clip is None else hardtanh(x, -clip, clip), *numbers)


def _gates(x: Any, count: int) -> list[Any]:
    size = x.shape[-1] // count
    return [x[..., n * size : (n + 1) * size] for n in range(count)]


def _plain(acts: Sequence[Activation], weights: Any, driven: Any, hidden: Any) -> Any:
    matrix, bias = weights
    return (acts[0](driven + hidden @ matrix + bias),)


def _gru(acts: Sequence[Activation], weights: Any, driven: Any, hidden: Any, *, late: int) -> Any:
    """If the reset is `late`, it applies after the product with the hidden state."""
    (matrix, bias), cut = weights, 2 * hidden.shape[-1]
    keep, reset = _gates(acts[0](driven[:, :cut] + hidden @ matrix[:, :cut] + bias[:cut]), 2)
    recalled = (hidden if late else reset * hidden) @ matrix[:, cut:] + bias[cut:]
    news = acts[1](driven[:, cut:] + (reset * recalled if late else recalled))
    return ((1 - keep) * news + keep * hidden,)


def _lstm(
    acts: Sequence[Activation], weights: Any, driven: Any, hidden: Any, cell: Any, *, couples: int
) -> Any:
    def gate(x: Any, number: int, cell: Any) -> Any:
        return acts[0](x if peepholes is None else x + _gates(peepholes, 3)[number] * cell)

    matrix, bias, peepholes = weights
    admit, emit, keep, news = _gates(driven + hidden @ matrix + bias, 4)
    admit = gate(admit, 0, cell)
    cell = (1 - admit if couples else gate(keep, 2, cell)) * cell + admit * acts[1](news)
    return gate(emit, 1, cell) * acts[2](cell), cell


def _swept(cell: Any, driven: Any, start: Any, lengths: Any, reverse: bool) -> Any:
    """Past its length, a sequence keeps its state and gives zeros."""

    def step(old: Any, now: Any) -> Any:
        new = cell(now[0], *old)
        if lengths is None:
            return new, new[0]
        is_live = now[1] < lengths[:, None]
        kept = tuple(xp.where(is_live, *pair) for pair in zip(new, old, strict=True))
        return kept, xp.where(is_live, new[0], 0)

    if lengths is not None:  # an empty sequence ends with zeros, as in onnxruntime
        start = tuple(xp.where(lengths[:, None] > 0, state, 0) for state in start)
    return scan(step, start, (driven, iota(driven.shape[0])), reverse=reverse)


def _shaped(name: str, x: Any, *shape: int) -> Any:
    if x is not None and x.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {x.shape}")
    return full(shape, 0, xp.float32) if x is None else x


def _enter(op: str, gates: int, usual: Sequence[str]) -> None:
    @implements(op)
    def layer(
        x: Any,
        from_input: Any,
        from_state: Any,
        bias: Any,
        lengths: Any,
        hidden: Any,
        memory: Any,
        peepholes: Any,
        *,
        activation_alpha: Any,
        activation_beta: Any,
        activations: Any,
        clip: float | None,
        direction: str,
        hidden_size: int | None,
        input_forget: int,
        layout: int = 0,
        linear_before_reset: int,
    ) -> Any:
        reversals = chosen("direction", direction, _DIRECTIONS)
        ways, size, each = len(reversals), hidden_size or from_state.shape[-1], len(usual)
        starts = [hidden, memory][: 1 + (op == "LSTM")]
        if chosen("layout", layout, {0: False, 1: True}):
            x, *starts = (None if a is None else xp.moveaxis(a, 1, 0) for a in (x, *starts))
        steps, batch, width = x.shape
        starts = [xp.astype(_shaped("a state", a, ways, batch, size), x.dtype) for a in starts]
        _shaped("W", from_input, ways, gates * size, width)
        _shaped("R", from_state, ways, gates * size, size)
        _shaped("P", peepholes, ways, 3 * size)
        biases = _gates(_shaped("B", bias, ways, 2 * gates * size), 2)
        if lengths is not None:
            is_valid = (_shaped("sequence_lens", lengths, batch) >= 0) & (lengths <= steps)
            require(is_valid, lambda n: ValueError(f"{op}: a length of {n}, in {steps}"), lengths)
        names = activations or [*usual] * ways
        if len(names) < each * ways:
            raise ValueError(f"activations must have {each * ways} names, not {len(names)}")
        supplies = iter(activation_alpha or ()), iter(activation_beta or ())
        acts = [_activation(name, supplies, clip) for name in names]
        cell: Any = {
            "RNN": _plain,
            "GRU": partial(_gru, late=linear_before_reset),
            "LSTM": partial(_lstm, couples=input_forget),
        }[op]
        lasts, outputs = [], []
        for way, reverse in enumerate(reversals):
            weights = [from_state[way].mT, biases[1][way]]
            if op == "LSTM":
                weights.append(None if peepholes is None else peepholes[way])
            last, y = _swept(
                partial(cell, acts[way * each :], weights),
                x @ from_input[way].mT + biases[0][way],
                tuple(start[way] for start in starts),
                lengths,
                reverse,
            )
            lasts.append(last)
            outputs.append(y)
        y = xp.stack(outputs, axis=1)
        states = (xp.stack(pair, axis=layout) for pair in zip(*lasts, strict=True))
        return xp.moveaxis(y, 2, 0) if layout else y, *states


_enter("RNN", 1, ["Tanh"])
_enter("GRU", 3, ["Sigmoid", "Tanh"])
_enter("LSTM", 4, ["Sigmoid", "Tanh", "Tanh"])
