"""The regularized linear system of a shrinkage discriminant."""

import numpy as np

from phenosift_server.engine.types import Floats


def solve_ridge_system(design: Floats, target: Floats) -> Floats:
    """Return (I + XᵀX)⁻¹ · `target`, by the Woodbury identity if there are more genes than samples.

    Args:
        design: X, of shape (sample_count, gene_count).
        target: The right-hand side, of shape (gene_count,).
    """
    sample_count, gene_count = design.shape
    if gene_count <= sample_count:
        return np.asarray(np.linalg.solve(design.T @ design + np.eye(gene_count), target))
    dual_solution = np.linalg.solve(design @ design.T + np.eye(sample_count), design @ target)
    return np.asarray(target - dual_solution @ design)
