"""Factories, indexing and the layers of networks, on inputs that `op_db` does not have."""

import math

import numpy as np
import pytest

import loopwise as lw
from loopwise._neural import convolution, pooling
from loopwise._neural.windows import Slide

torch = pytest.importorskip("torch")

import loopwise.torch  # noqa: E402
from tests.torch_bridge.support import assert_matches_torch  # noqa: E402

F, tensor = torch.nn.functional, torch.tensor
NAN, INF = math.nan, math.inf


def noise(*shape):
    return torch.from_numpy(np.random.default_rng(shape).normal(size=shape))


def ties(*shape):
    return noise(*shape).round()


def spoilt(*shape):
    x = ties(*shape)
    x.view(-1)[::7], x.view(-1)[3::11], x[..., :3, :3] = NAN, INF, -INF
    return x


def put(x, key, values):
    x = x.clone()
    x[key] = values
    return x


REPEATED = tensor([2, 0, 2, 2, 0])
MASK = tensor([[True, False, True], [False, False, True]])
BLIND = tensor([[True, False, True], [False, False, False], [True, True, False]])

WITH_GRADIENTS = {
    "grouped convolution": (
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), (3, 0), (1, 2), groups=2),
        *(noise(2, 4, 7, 6), noise(6, 2, 3, 2), noise(6)),
    ),
    "transposed convolution": (
        lambda x, w: F.conv_transpose1d(x, w, None, 2, 3, 2, groups=2, dilation=3),
        *(noise(2, 4, 5), noise(4, 3, 3)),
    ),
    "long kernel": (lambda x, w: F.conv1d(x, w, stride=3), noise(2, 2, 60), noise(3, 2, 20)),
    "tiling kernel": (lambda x, w: F.conv2d(x, w, stride=2), noise(1, 2, 5, 4), noise(3, 2, 2, 2)),
    "empty batch": (F.conv1d, noise(0, 2, 5), noise(3, 2, 2)),
    "tied maxima": (lambda x: F.max_pool2d(x, 3, 2, 1, 1, True, True), ties(2, 2, 6, 7)),
    "maxima of NaN": (lambda x: F.max_pool2d(x, 3, 1, 1, 1, False, True), spoilt(2, 6, 7)),
    "adaptive maxima": (lambda x: F.adaptive_max_pool2d(x, (4, 9), True), spoilt(2, 6, 7)),
    "average past the end": (lambda x: F.avg_pool2d(x, 3, 2, 1, True), noise(2, 6, 5)),
    "adaptive average": (lambda x: F.adaptive_avg_pool2d(x, (4, 3)), spoilt(2, 6, 6)),
    "masked attention": (
        lambda *given: F.scaled_dot_product_attention(*given, enable_gqa=True),
        *(noise(1, 4, 3, 2), noise(1, 2, 3, 2), ties(1, 2, 3, 2), BLIND),
    ),
    "cropping pad": (lambda x: F.pad(x, (2, -1, -1, 1), "reflect"), noise(1, 3, 4)),
    "resizing": (
        lambda x: [
            F.interpolate(x, scale_factor=(1.7, 0.6), mode="bicubic"),
            F.interpolate(x, size=(2, 7), mode="bilinear", antialias=True),
        ],
        noise(1, 2, 5, 5),
    ),
    "nearest": (lambda x: F.interpolate(x, scale_factor=2.1), noise(1, 2, 7)),
    "negative indices": (lambda x, i: x[i - 3, :, -i], noise(3, 2, 3), REPEATED),
    "accumulating": (lambda x, i, v: x.index_put([i], v, True), noise(3), REPEATED, noise(5)),
    "ignored class": (
        lambda x, target: F.cross_entropy(x, target, ignore_index=0),
        *(noise(5, 3), REPEATED),
    ),
    "bags": (
        lambda w, i, at: [
            F.embedding_bag(i, w, at, mode=m, padding_idx=0) for m in ("max", "mean")
        ],
        *(noise(3, 2), REPEATED, tensor([0, 1, 1, 2])),
    ),
}

WITHOUT_GRADIENTS = {
    "last write": (put, noise(3), REPEATED, noise(5)),
    "write under a mask": (lambda x, m, v: put(x, (..., m), v), noise(2, 2, 3), MASK, noise(3)),
    "masked scatter": (torch.masked_scatter, noise(2, 3), MASK, noise(4)),
    "reducing scatter": (
        lambda x, i, v: [
            x.scatter_reduce(0, i, v, how, include_self=own)
            for how in ("amax", "amin", "prod", "mean")
            for own in (True, False)
        ],
        *(noise(3), REPEATED, tensor([3, NAN, -INF, 2, 1]).double()),
    ),
    "integer mean": (
        lambda x, i: x.scatter_reduce(0, i, -i - 3, "mean"),
        *(tensor([1, 2, 4]), REPEATED),
    ),
    "no dimensions": (
        lambda x, i: [x.gather(0, i), x.index_add(0, i, x), x.softmax(-1), x.flip(0), x.take(i)],
        *(tensor(2.0), tensor(0)),
    ),
    "infinite scores": (lambda x: [x.softmax(-1), x.log_softmax(-1)], spoilt(5, 3)),
    "wrapping conversions": (lambda x: [x.byte(), x.char(), x.bool()], tensor([-1.5, 0.5, 300])),
    "factories": (
        lambda x: [x.new_full([2], -1), torch.arange(1, 0, -0.3), torch.linspace(0, 7, 4).long()],
        torch.zeros(1, dtype=torch.uint8),
    ),
    "running statistics": (
        lambda x, mean, variance: F.batch_norm(x, mean.clone(), variance.clone(), training=True),
        *(noise(4, 2, 3) + 1e4, noise(2), noise(2).exp()),
    ),
}


@pytest.mark.parametrize("name", WITH_GRADIENTS)
@pytest.mark.parametrize("backend", ["numpy", "traced"])
def test_results_and_gradients_match_torch(name, backend):
    assert_matches_torch(*WITH_GRADIENTS[name], backend=backend, grad=True)


@pytest.mark.parametrize("name", WITHOUT_GRADIENTS)
@pytest.mark.parametrize("backend", ["numpy", "traced"])
def test_results_match_torch(name, backend):
    assert_matches_torch(*WITHOUT_GRADIENTS[name], backend=backend)


@pytest.mark.parametrize(("backend", "name"), [("jax", "tied maxima"), ("native", "long kernel")])
def test_the_compiling_backends_match_torch(name, backend):
    if backend == "jax":
        pytest.importorskip("jax")
    assert_matches_torch(*WITH_GRADIENTS[name], backend=backend, grad=True)


def test_shapes_that_depend_on_values_match_torch():
    def found(x):
        kept = x.nan_to_num()
        return x.nonzero(), x.unique_consecutive(True, True), kept.unique(True, True, True, dim=1)

    assert_matches_torch(found, spoilt(4, 6))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[tensor([3])],
        lambda x: x[tensor([-4])],
        lambda x: x.index_select(0, tensor([-1])),
        lambda x: x.gather(0, tensor([[-1]])),
        lambda x: x.scatter(1, tensor([[2]]), 1.0),
        lambda x: F.embedding(tensor([-1]), x),
        lambda x: F.embedding_bag(tensor([0]), x, tensor([1])),
        lambda x: F.nll_loss(x, tensor([0, -1, 1])),
        lambda x: F.max_unpool1d(x, tensor([[0, 4]] * 3), 2),
        lambda x: x.masked_scatter(x == x, x[0]),
        lambda x: put(x, x == x, x[0]),
        lambda x: x.char().fill_(200),
    ],
)
def test_what_torch_refuses_is_the_same_error(call):
    with pytest.raises((IndexError, RuntimeError)) as expected:
        call(noise(3, 2))
    with loopwise.torch.Environment(backend="numpy"), pytest.raises(expected.type):
        call(noise(3, 2))


@pytest.mark.parametrize("bias", [True, False])
def test_an_lstm_matches_torch(bias):
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(3, 4, bias=bias, batch_first=True, bidirectional=True)
    names, weights = zip(*lstm.state_dict().items(), strict=True)

    def run(x, *weights):
        return torch.func.functional_call(lstm, dict(zip(names, weights, strict=True)), x)

    assert_matches_torch(run, noise(2, 5, 3).float(), *weights, grad=True)


def test_interpolating_bytes_is_refused():
    image = torch.ones(1, 1, 4, 4, dtype=torch.uint8)
    with loopwise.torch.Environment(), pytest.raises(NotImplementedError, match="uint8"):
        F.interpolate(image, size=3, mode="bilinear")


def test_a_batch_that_is_convolved_in_parts_matches_torch(monkeypatch):
    monkeypatch.setattr(convolution, "_MOST_ENTRIES", 100)
    assert_matches_torch(F.conv1d, noise(6, 2, 9), noise(3, 2, 3), grad=True)


def test_the_sides_of_an_axis_may_be_padded_differently():
    x, weight = noise(1, 2, 6), noise(3, 2, 3)
    convolve = lw.jit(lambda x, w: convolution.convolve(x, w, [Slide(3, 2, 1, 3, -1)]))
    expected = F.conv1d(F.pad(x, (3, -1)), weight, stride=2)
    torch.testing.assert_close(convolve.with_options(backend="numpy")(x, weight), expected)


def test_the_derivative_of_a_tie_goes_to_the_first_entry():
    total = lw.jit(lambda x: pooling.max_pool(x, [Slide(2, 2)])[0].sum(), backend="numpy")
    assert lw.grad(total)(np.array([1.0, 1, 0, 2])).tolist() == [1, 0, 0, 1]


def test_a_graph_does_not_grow_with_its_image():
    @lw.jit(backend="numpy")
    def layers(x, weight):
        y = convolution.convolve(x, weight, [Slide(3, before=1, after=1)] * 2)
        return pooling.adaptive_max_pool(y, (3, 3)), pooling.max_pool(y, [Slide(3, 2)] * 2)

    small, large = (
        str(layers.explain(np.broadcast_to(1.0, (1, 2, n, n)), np.ones((2, 2, 3, 3))).graph)
        for n in (1000, 4000)
    )
    assert len(large) < 1.1 * len(small)
