"""How the results of `op_db`'s entries are compared, where several answers are equally right."""

import functools

import torch
from torch.utils._pytree import tree_leaves


def compare(found, expected, limits):
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if torch.is_tensor(theirs) or isinstance(theirs, float):
            is_exact = torch.is_tensor(theirs) and not theirs.is_floating_point()
            torch.testing.assert_close(ours, theirs, equal_nan=True, **({} if is_exact else limits))
        else:
            assert ours is theirs or (type(ours) is type(theirs) and ours == theirs), (ours, theirs)


def for_entry(info, sample):
    special = CHECKS.get(info.name)
    return functools.partial(special, sample) if special else compare


CHECKS = {}
