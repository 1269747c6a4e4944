"""A Kalman filter's log-likelihood for 1,000 tracks of 1,000 steps, and a fit of each one's noise.

A target drifts in a plane, and only its position is seen. The filter is that of any textbook, and
takes the model's matrices as arguments. Each track has its own two levels of noise, which are found
by climbing the gradient.
"""

import math
from typing import NamedTuple

import numpy as np

import loopwise as lw


class Model(NamedTuple):
    transition: np.ndarray
    observation: np.ndarray
    process_noise: np.ndarray  # the covariances, at a level of 1
    sensor_noise: np.ndarray


@lw.blockwise("(2),(t,m),(n,n),(m,n),(n,n),(m,m)->()")
def log_likelihood(log_levels, track, F, H, process_noise, sensor_noise):
    Q = np.exp(log_levels[0]) * process_noise
    R = np.exp(log_levels[1]) * sensor_noise
    x, P = np.zeros(len(F)), np.eye(len(F))
    total = 0.0
    for y in track:
        x = F @ x
        P = F @ P @ F.T + Q
        residual = y - H @ x
        S = H @ P @ H.T + R
        precision = np.linalg.inv(S)
        K = P @ H.T @ precision
        x = x + K @ residual
        P = P - K @ (H @ P)
        total -= (residual @ precision @ residual + np.log(np.linalg.det(S))) / 2
    return total - track.size * math.log(2 * math.pi) / 2


with_gradient = lw.value_and_grad(log_likelihood)


def drifting_target(step=0.5, drag=0.9, skew=0.3):
    """The states are two positions and two velocities. The sensor's axes are not quite square."""
    pushes = [[step**3 / 3, step**2 / 2], [step**2 / 2, step]]
    return Model(
        transition=np.kron([[0.99, step], [0, drag]], np.eye(2)),
        observation=np.array([[1, skew, 0, 0], [0, 1, 0, 0]]),
        process_noise=np.kron(pushes, np.eye(2)),
        sensor_noise=np.array([[1, skew], [skew, 1]]),
    )


def random_tracks(generator, count, steps=1000):
    """The logarithms of their levels of noise, their observations, and the model."""
    F, H, Q, R = model = drifting_target()
    log_levels = generator.uniform(-1, 1, (count, 2))
    scales = np.exp(log_levels / 2)
    pushes = generator.multivariate_normal(np.zeros(4), Q, (steps, count)) * scales[:, :1]
    errors = generator.multivariate_normal(np.zeros(2), R, (steps, count)) * scales[:, 1:]
    x, tracks = generator.normal(size=(count, 4)), np.empty((count, steps, 2))
    for t in range(steps):
        x = x @ F.T + pushes[t]
        tracks[:, t] = x @ H.T + errors[t]
    return log_levels, tracks, *model


def fit(tracks, model, rounds=40):
    """The curvature is at most about half the number of steps, which sets a safe rate."""
    log_levels, rate = np.zeros((len(tracks), 2)), 2 / tracks.shape[1]
    for _ in range(rounds):
        _, gradient = with_gradient(log_levels, tracks, *model)
        log_levels += np.clip(rate * gradient, -0.5, 0.5)
    return log_levels


def main(count=1000, steps=1000):
    generator = np.random.default_rng(0)
    truth, tracks, *model = random_tracks(generator, count, steps)
    fitted = fit(tracks, model)
    at_truth, gradient = with_gradient(truth, tracks, *model)
    gain = log_likelihood(fitted, tracks, *model) - at_truth
    miss = np.sqrt(np.mean((fitted - truth) ** 2))

    nudge = generator.normal(0, 1e-5, truth.shape)
    above, below = (log_likelihood(truth + each, tracks, *model) for each in (nudge, -nudge))
    predicted = np.sum(2 * nudge * gradient, axis=1)
    error = abs(above - below - predicted).max() / abs(predicted).max()

    print(f"{count:,} tracks of {steps:,} steps")
    print(f"  the fitted levels of noise are typically within {miss:.1%} of the true ones")
    print(f"  their log-likelihood is higher by {gain.mean():.2f} on average, where theory says 1")
    print(f"  gradient against central differences: {error:.1e}")
    if not (gain.min() > -1e-3 and miss < 3 / math.sqrt(steps) and error < 1e-6):
        raise SystemExit("the fit or the gradient is wrong")


if __name__ == "__main__":
    main()
