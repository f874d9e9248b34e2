"""Linear elasticity on 20-node bricks whose edges run along the axes. Units are mm, N, tonnes and seconds."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, splu
from skfem import Basis, BilinearForm, ElementHexS2, FacetBasis, LinearForm, MeshHex
from skfem.assembly import Dofs

_AXES = list(product(range(3), repeat=2))


@dataclass(frozen=True)
class Material:
    modulus: float
    poisson: float
    density: float

    @property
    def lame(self) -> tuple[float, float]:
        shear = self.modulus / (2 * (1 + self.poisson))
        return 2 * shear * self.poisson / (1 - 2 * self.poisson), shear


@dataclass(frozen=True)
class Solution:
    displacements: np.ndarray  # (nodes, 3)
    stresses: np.ndarray  # von Mises, of each brick's mean stress
    frequency: float  # the lowest, in Hz


@dataclass(frozen=True)
class _Cube:
    """Integrals of the shape functions over a unit cube. Every brick's are these, stretched."""

    nodes: np.ndarray  # (20, 3)
    slope_products: np.ndarray  # (3, 3, 20, 20)
    products: np.ndarray  # (20, 20)
    slopes: np.ndarray  # (3, 20)
    top: np.ndarray  # (20,): over the upper face


@cache
def _cube() -> _Cube:
    mesh = MeshHex.init_tensor(*[np.array([0.0, 1.0])] * 3)
    basis = Basis(mesh, ElementHexS2(), intorder=4)
    top = FacetBasis(mesh, basis.elem, facets=mesh.facets_satisfying(lambda x: x[2] == 1), intorder=4)
    own = basis.element_dofs[:, 0]
    pairs = [BilinearForm(lambda u, v, _, i=i, j=j: v.grad[i] * u.grad[j]).assemble(basis) for i, j in _AXES]
    return _Cube(
        basis.doflocs.T[own],
        np.reshape([pair.toarray()[np.ix_(own, own)] for pair in pairs], (3, 3, 20, 20)),
        BilinearForm(lambda u, v, _: u * v).assemble(basis).toarray()[np.ix_(own, own)],
        np.array([LinearForm(lambda v, _, i=i: v.grad[i]).assemble(basis)[own] for i in range(3)]),
        LinearForm(lambda v, _: 1.0 * v).assemble(top)[own],
    )


@dataclass(frozen=True)
class Bricks:
    mesh: MeshHex  # cut from a `MeshHex.init_tensor`, so that all bricks are turned alike

    @cached_property
    def nodes_of(self) -> np.ndarray:
        """(bricks, 20)."""
        return Dofs(self.mesh, ElementHexS2()).element_dofs.T

    @cached_property
    def lows(self) -> np.ndarray:
        return self.mesh.p.T[self.mesh.t].min(axis=0)

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.mesh.p.T[self.mesh.t].max(axis=0) - self.lows

    @cached_property
    def nodes(self) -> np.ndarray:
        places = np.empty((self.nodes_of.max() + 1, 3))
        places[self.nodes_of] = self.lows[:, None] + self.sizes[:, None] * _cube().nodes
        return places

    def top_forces(self, pressures: np.ndarray) -> np.ndarray:
        """(nodes, 3), from a pressure on each brick's upper face."""
        shares = np.outer(pressures * self.sizes[:, 0] * self.sizes[:, 1], _cube().top)
        return np.outer(np.bincount(self.nodes_of.ravel(), shares.ravel()), [0, 0, -1])

    def solve(self, material: Material, forces: np.ndarray, is_fixed: np.ndarray) -> Solution:
        """The static answer to `forces` and the first mode, from one factorisation. `is_fixed` is for each node."""
        free = np.repeat(~is_fixed, 3)
        stiffness, mass = (matrix[free][:, free] for matrix in (self._stiffness(material), self._mass(material)))
        factors = splu(stiffness.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        moved = np.zeros(len(free))
        moved[free] = factors.solve(forces.ravel()[free])
        inverse = LinearOperator(stiffness.shape, factors.solve, dtype=np.float64)
        start = np.random.default_rng(0).random(free.sum())  # a regular start could be blind to the first mode
        lowest = eigsh(stiffness, 1, mass, sigma=0, OPinv=inverse, v0=start, ncv=12, tol=1e-7)[0][0]
        displacements = moved.reshape(-1, 3)
        return Solution(displacements, self._stresses(material, displacements), float(np.sqrt(lowest) / (2 * np.pi)))

    def _stiffness(self, material: Material) -> sparse.csr_array:
        (first, shear), sizes = material.lame, self.sizes
        stretch = sizes.prod(axis=1)[:, None, None] / (sizes[:, :, None] * sizes[:, None, :])
        pairs = np.einsum("eij,ijab->eaibj", stretch, _cube().slope_products)
        blocks = first * pairs + shear * pairs.swapaxes(2, 4)
        blocks += shear * np.einsum("eakbk,ij->eaibj", pairs, np.eye(3), optimize=True)
        return _assembled(blocks, (3 * self.nodes_of[..., None] + np.arange(3)).reshape(-1, 60))

    def _mass(self, material: Material) -> sparse.csr_array:
        blocks = material.density * self.sizes.prod(axis=1)[:, None, None] * _cube().products
        return sparse.kron(_assembled(blocks, self.nodes_of), sparse.eye_array(3), format="csr")

    def _stresses(self, material: Material, displacements: np.ndarray) -> np.ndarray:
        slopes = np.einsum("eai,ja->eij", displacements[self.nodes_of], _cube().slopes) / self.sizes[:, None]
        strains = (slopes + slopes.mT) / 2
        distortions = strains - np.einsum("eii->e", strains)[:, None, None] * np.eye(3) / 3
        return 2 * material.lame[1] * np.sqrt(1.5 * np.sum(distortions**2, axis=(1, 2)))


def _assembled(blocks: np.ndarray, places: np.ndarray) -> sparse.csr_array:
    width = places.shape[1]
    rows, columns = np.repeat(places, width, axis=1).ravel(), np.tile(places, width).ravel()
    return sparse.coo_array((blocks.ravel(), (rows, columns))).tocsr()
