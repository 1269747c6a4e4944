"""Solves a dense 2,000 x 2,000 system by conjugate gradients, compiled as one loop.

The products are large enough to go to BLAS. The solve can be differentiated as it stands.
"""

import numpy as np

import loopwise as lw


@lw.jit
def conjugate_gradients(A, b, tolerance=1e-10):
    x = np.zeros_like(b)
    residual, direction = b.copy(), b.copy()
    square = residual @ residual
    goal, steps = tolerance**2 * square, 0
    while square > goal:
        image = A @ direction
        length = square / (direction @ image)
        x += length * direction
        residual -= length * image
        previous, square = square, residual @ residual
        direction = residual + square / previous * direction
        steps += 1
    return x, steps


def random_system(generator, size):
    """Symmetric, with eigenvalues between about 0.1 and 4.1."""
    noise = generator.normal(size=(size, size))
    return (noise + noise.T) / np.sqrt(2 * size) + 2.1 * np.eye(size), generator.normal(size=size)


def main(size=2000):
    A, b = random_system(np.random.default_rng(0), size)
    x, steps = conjugate_gradients(A, b)
    residual = np.linalg.norm(A @ x - b) / np.linalg.norm(b)

    # The gradient of b . x in b is 2 x, since A is symmetric.
    gradient = lw.grad(lambda b: b @ conjugate_gradients(A, b)[0])(b)
    error = np.linalg.norm(gradient - 2 * x) / np.linalg.norm(x)

    print(f"{size:,} unknowns in {steps} steps: relative residual {residual:.1e}")
    print(f"  relative error of a gradient through the solve: {error:.1e}")
    if not (residual < 1e-9 and error < 1e-6):
        raise SystemExit("the solution or its gradient is wrong")


if __name__ == "__main__":
    main()
