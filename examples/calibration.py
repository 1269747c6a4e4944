"""Recovers a material law from a beam's noisy displacements, saves it as ONNX, and reuses it.

scikit-fem assembles, loopwise gives the stress and its derivatives at every quadrature point, and
pyadjoint fits. Run it with an optional folder for the plot and the model, after
`pip install ".[adjoint,onnx]" scikit-fem tqdm matplotlib`. Units are GPa and metres.
"""

import sys
from pathlib import Path

import numpy as np
import pyadjoint
import skfem
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from skfem.helpers import ddot, sym_grad
from tqdm import tqdm

import loopwise as lw
import loopwise.onnx
from loopwise.adjoint import Array, overload

NAMES = ("bulk modulus (GPa)", "shear modulus (GPa)", "yield strain")
TRUTH = np.array([70.0, 26.0, 0.004])
GUESS = np.array([40.0, 40.0, 0.008])
TRACTION = 0.03
NOISE = 1e-3  # of the largest displacement


@lw.implicit(lambda secant, excess: secant + excess * secant**5 - 1)
def softening(excess):
    """The part of the shear modulus that is left, by Ramberg and Osgood's law."""
    secant = 1.0
    while abs(error := secant + excess * secant**5 - 1) > 1e-14:
        secant -= error / (1 + 5 * excess * secant**4)
    return secant


@lw.blockwise("(2,2),(3)->(2,2)")
def stress(strain, parameters):
    """In plane strain, from the invariants of the strain."""
    bulk, shear, yield_strain = parameters
    dilation = np.trace(strain)
    distortion = np.sum(strain * strain) - dilation**2 / 3
    secant = shear * softening((distortion / yield_strain**2) ** 2)
    return 2 * secant * strain + (bulk - 2 / 3 * secant) * dilation * np.eye(2)


@skfem.LinearForm
def internal_force(v, w):
    return ddot(w.stress, sym_grad(v))


@skfem.BilinearForm
def stiffness(u, v, w):
    return np.einsum("ijkl...,ij...,kl...->...", w.tangent, sym_grad(v), sym_grad(u))


class Beam:
    """Clamped at one end, and pulled down at the other."""

    def __init__(self, rows):
        self.mesh = skfem.MeshQuad.init_tensor(
            np.linspace(0, 3, 3 * rows + 1), np.linspace(0, 1, rows + 1)
        )
        self.basis = skfem.Basis(self.mesh, skfem.ElementVector(skfem.ElementQuad1()), intorder=3)
        self.clamped = self.basis.get_dofs(lambda x: x[0] == 0)
        end = self.basis.boundary(lambda x: x[0] == 3)
        self.load = skfem.LinearForm(lambda v, w: -TRACTION * v[1]).assemble(end)

    def strain(self, u):
        """Of shape (cells, points, 2, 2). scikit-fem has those first two axes last."""
        return np.moveaxis(sym_grad(self.basis.interpolate(u)), (-2, -1), (0, 1))

    def solve_linear(self, tangent, force):
        matrix = stiffness.assemble(self.basis, tangent=np.moveaxis(tangent, (0, 1), (-2, -1)))
        return skfem.solve(*skfem.condense(matrix, force, D=self.clamped))

    def solve(self, law, *parameters):
        """The displacements, by Newton's method."""
        u = self.basis.zeros()
        for _ in range(50):
            strain = self.strain(u)
            stresses = np.moveaxis(law(strain, *parameters), (0, 1), (-2, -1))
            residual = self.load - internal_force.assemble(self.basis, stress=stresses)
            u += (step := self.solve_linear(lw.jacobian(law)(strain, *parameters), residual))
            if abs(step).max() < 1e-8 * abs(u).max():
                return u
        raise RuntimeError("Newton's method did not converge")


class Equilibrium(pyadjoint.Block):
    """The solve, on the tape. Its gradient costs one linear solve, however many steps it took."""

    def __init__(self, beam, parameters):
        super().__init__()
        self.beam, self.displacements = beam, Array(beam.solve(stress, parameters.value))
        self.add_dependency(parameters)
        pyadjoint.get_working_tape().add_block(self)
        self.add_output(self.displacements.create_block_variable())

    def recompute_component(self, inputs, *_):
        return Array(self.beam.solve(stress, inputs[0].value))

    def evaluate_adj_component(self, inputs, adj_inputs, *_):
        parameters = inputs[0].value
        strain = self.beam.strain(self.get_outputs()[0].saved_output.value)
        # The tangent is symmetric, so it is its own adjoint.
        dual = self.beam.solve_linear(lw.jacobian(stress)(strain, parameters), adj_inputs[0].value)
        weights = self.beam.strain(dual) * self.beam.basis.dx[..., None, None]
        return Array(lw.vjp(stress, strain, parameters)[1](-weights)[1])


@overload
def misfit(u, observed, noise):
    return np.mean(((u - observed) / noise) ** 2)


def fit(beam, observed, noise):
    """The parameters, and the misfit at each step. Their logarithms are of one scale."""
    with pyadjoint.set_working_tape():
        pyadjoint.continue_annotation()
        logarithms = Array(np.log(GUESS))
        u = Equilibrium(beam, np.exp(logarithms)).displacements
        J = misfit(u, observed, noise)
        pyadjoint.pause_annotation()
        history = [float(J)]
        with tqdm(desc="fitting", unit=" steps") as progress:

            def report(intermediate_result):
                history.append(intermediate_result.fun)
                progress.set_postfix(misfit=history[-1], refresh=False)
                progress.update()

            best = pyadjoint.minimize(
                pyadjoint.ReducedFunctional(J, pyadjoint.Control(logarithms)),
                bounds=[Array(np.log(GUESS / 3)), Array(np.log(GUESS * 3))],
                callback=report,
                options={"ftol": 1e-7},
            )
    return np.exp(best.value), history


def saved_and_loaded(parameters, path):
    """A loaded model takes whole arrays, so `blockwise` gives it back each point's Jacobian."""
    law = lw.blockwise("(2,2)->(2,2)")(lambda strain: stress(strain, parameters))
    loopwise.onnx.export(law, np.zeros((1, 2, 2)), path=path)
    model = loopwise.onnx.load(path)
    return lw.blockwise("(2,2)->(2,2)")(lambda strain: model(strain[None])[0])


def plot(beam, u, fitted, history, path):
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    progress, curves, shape = figure.subplots(1, 3, width_ratios=(2, 2, 3))
    progress.semilogy(history, ".-")
    progress.set(xlabel="step", ylabel="mean square misfit / noise²")
    shear = np.linspace(0, 0.008, 100)
    strain = shear[:, None, None] * (1 - np.eye(2))
    for label, style, each in (("truth", "-", TRUTH), ("fit", "--", fitted), ("guess", ":", GUESS)):
        curves.plot(shear, stress(strain, each)[:, 0, 1], style, label=label)
    curves.set(xlabel="shear strain", ylabel="shear stress (GPa)")
    curves.legend(frameon=False)
    x, y = (beam.mesh.p + 3 * u[beam.basis.nodal_dofs])[:, beam.mesh.t]
    sizes = np.linalg.norm(beam.strain(u), axis=(2, 3)).mean(axis=1)
    cells = PolyCollection(np.stack([x.T, y.T], axis=-1), array=sizes, edgecolor="face")
    shape.add_collection(cells)
    shape.autoscale()
    shape.set(aspect="equal", title="from the saved law; displacements tripled")
    figure.colorbar(cells, label="strain")
    figure.savefig(path, dpi=120)


def main(folder=".", rows=8):
    folder, coarse, fine = Path(folder), Beam(rows), Beam(3 * rows)
    exact = coarse.solve(stress, TRUTH)
    noise = NOISE * abs(exact).max()
    observed = exact + np.random.default_rng(0).normal(0, noise, exact.shape)
    fitted, history = fit(coarse, observed, noise)
    print(f"{'':20}{'guess':>9}{'fit':>9}{'truth':>9}")
    for name, *values in zip(NAMES, GUESS, fitted, TRUTH, strict=True):
        print(f"{name:20}" + "".join(f"{value:9.4g}" for value in values))

    u = fine.solve(saved_and_loaded(fitted, folder / "calibration.onnx"))
    difference = abs(u - fine.solve(stress, fitted)).max() / abs(u).max()
    print(f"On {fine.mesh.nelements:,} cells, the saved law's answer differs by {difference:.1e}.")
    plot(fine, u, fitted, history, folder / "calibration.png")
    print(f"The model and the plot are in {folder / 'calibration'}.onnx and .png.")
    if not difference < 1e-10:
        raise SystemExit("the saved law is not the one that was fitted")
    return fitted


if __name__ == "__main__":
    main(*sys.argv[1:2])
