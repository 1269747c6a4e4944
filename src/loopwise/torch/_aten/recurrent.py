"""The LSTM layer that torch's CPU build uses, as one loop."""

from typing import Any

from loopwise import xp
from loopwise._api.flow import scan
from loopwise._neural.toolkit import full, pulled_back
from loopwise.torch._aten.table import aten, implements

_LSTM = 2  # among oneDNN's kinds of cell


def _gate(x: Any) -> Any:
    return 0.5 * xp.tanh(0.5 * x) + 0.5


def _lstm(operands: tuple[Any, ...], reverse: bool) -> Any:
    """Time is the first axis."""
    x, from_input, from_state, bias, hidden, cell = operands
    size = from_state.shape[1]

    def step(state: Any, driven: Any) -> Any:
        gates = driven + state[0] @ from_state.mT
        admit, keep, news, emit = (gates[:, n * size : (n + 1) * size] for n in range(4))
        cell = _gate(keep) * state[1] + _gate(admit) * xp.tanh(news)
        hidden = _gate(emit) * xp.tanh(cell)
        return (hidden, cell), hidden

    last, outputs = scan(step, (hidden, cell), x @ from_input.mT + bias, reverse=reverse)
    return outputs, *last


def _operands(arrays: Any, has_biases: bool) -> tuple[Any, ...]:
    x, from_input, from_state, first, second, hidden, cell = arrays
    bias = first + second if has_biases else full(from_input.shape[0], 0, x.dtype)
    return x, from_input, from_state, bias, hidden, cell


@implements(aten.mkldnn_rnn_layer)
def layer(*args: Any) -> Any:
    reverse, batch_sizes, mode, _, _, has_biases = args[7:13]
    if mode != _LSTM or batch_sizes:
        return NotImplemented
    return *_lstm(_operands(args[:7], has_biases), reverse), full(0, 0, xp.uint8)


@implements(aten.mkldnn_rnn_layer_backward)
def layer_backward(*args: Any) -> Any:
    reverse, _, _, _, has_biases = args[13:18]
    operands = _operands(args[:7], has_biases)
    gradients = pulled_back(lambda given: _lstm(given, reverse), operands, args[10:13])
    return *gradients[:4], *gradients[3:]  # both biases have the same
