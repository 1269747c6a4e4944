"""Makes a failing case small.

Each try costs a compilation. Hypothesis's shrinker, which edits random choices blindly, needs
thousands; cutting branches off the program's tree needs about a hundred.
"""

import time

from generated.trees import BLOCK, FIXED, STATEMENT, TEST, constant, node


def shrink(case, still_fails, seconds):
    deadline = time.monotonic() + seconds

    def accept(candidate):
        nonlocal case
        if is_accepted := time.monotonic() < deadline and still_fails(candidate):
            case = candidate
        return is_accepted

    def accept_tree(tree):
        return accept(case._replace(program=case.program._replace(tree=tree)))

    before = None
    while case is not before:
        before = case
        while (size := len(case.args[0])) > 1 and any(
            accept(case._replace(args=case.at(half)))
            for half in (slice(size // 2), slice(size // 2, None))
        ):
            pass
        for sorts in ({STATEMENT}, None):  # statements first, since they take the most with them
            _shrink_tree(case.program.tree, accept_tree, sorts)
    return case


def _shrink_tree(tree, accept, sorts):
    """The smallest tree that `accept` took, trying only nodes of these sorts if any are given."""
    if sorts is None or tree.sort in sorts:
        tree = next(filter(accept, _simpler(tree)), tree)
    for position in reversed(range(len(tree.children))):  # uses come after their definitions

        def with_child(child):
            children = (*tree.children[:position], child, *tree.children[position + 1 :])
            is_deleted = tree.sort == BLOCK and child == _NOTHING
            return tree._replace(children=children[:position] + children[position + is_deleted :])

        child = _shrink_tree(tree.children[position], lambda c: accept(with_child(c)), sorts)
        tree = with_child(child)
    return tree


_NOTHING = node(FIXED, "")


def _simpler(tree):
    if tree.sort == STATEMENT:
        yield _NOTHING
        for child in tree.children:
            if child.sort == BLOCK and child.children:
                yield node(STATEMENT, "\n".join("$" * len(child.children)), *child.children)
        if tree.template.startswith("$") and all(c.sort == STATEMENT for c in tree.children):
            yield from tree.children
    elif tree.sort not in (BLOCK, FIXED) and tree.children:
        if tree.sort == TEST:
            yield from (node(TEST, text) for text in ("True", "False", "x3 > 2"))
        else:
            yield constant(tree.sort, 1)
        yield from sorted(
            (each for each in tree.descendants() if each.sort == tree.sort),
            key=lambda n: len(str(n)),
        )[:4]
