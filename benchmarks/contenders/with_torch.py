"""The differentiated kernels in eager torch, dropping elements as they finish, under autograd."""

import math

import torch

from benchmarks import kernels


def build_gradients(kernel):
    def call(*arrays):
        inputs = [torch.from_numpy(each).requires_grad_() for each in arrays]
        value = globals()[kernel](*inputs)
        partials = torch.autograd.grad(value, inputs, torch.ones_like(value))
        return [each.detach().numpy() for each in (value, *partials)]

    return {"torch": call}


class _Finished:
    """Collects the elements that finish, and puts them back in order in one step at the end."""

    def __init__(self, size):
        self.index, self._places, self._values = torch.arange(size), [], []

    def retire(self, is_done, finish, *state):
        if not is_done.any():
            return state
        done, going = is_done.nonzero()[:, 0], (~is_done).nonzero()[:, 0]
        self._places.append(self.index[done])
        self._values.append(finish(*(each.index_select(0, done) for each in state)))
        self.index = self.index[going]
        return [each.index_select(0, going) for each in state]

    def result(self):
        values = torch.cat(self._values)
        return torch.empty_like(values).index_copy(0, torch.cat(self._places), values)


def cel(kc, p, c, s):
    def finish(mean, product, p, c, s):
        return math.pi / 2 * (s + c * mean) / (mean * (mean + p))

    finished, p = _Finished(len(kc)), torch.sqrt(p)
    s, mean, product = s / p, torch.ones_like(kc), kc
    while len(finished.index):
        ratio = product / p
        c, s, p = c + s / p, 2 * (s + c * ratio), p + ratio
        is_done = (mean - kc).detach().abs() <= mean.detach() * kernels.CEL_TOLERANCE
        mean, product, p, c, s = finished.retire(is_done, finish, mean + kc, product, p, c, s)
        kc = 2 * torch.sqrt(product)
        product = kc * mean
    return finished.result()


def kepler(M, e):
    finished, E = _Finished(len(M)), M + torch.copysign(0.85 * e, torch.sin(M).detach())
    while len(finished.index):
        step = (E - e * torch.sin(E) - M) / (1 - e * torch.cos(E))
        is_done = step.detach().abs() < kernels.KEPLER_TOLERANCE
        E, M, e = finished.retire(is_done, lambda E, M, e: E, E - step, M, e)
    return finished.result()
