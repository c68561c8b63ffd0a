"""Hierarchical clustering of samples for the heatmap's dendrogram."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from phenosift.plots.arrays import Floats, Indices


def describe_clustering(distance: str, linkage: str) -> str:
    """Return the linkage method and the distance as prose."""
    distance_name = "1 − Pearson r" if distance == "pearson" else "Euclidean distance"
    return f"{linkage} linkage ({distance_name})"


def compute_dendrogram(values: Floats, distance: str, linkage: str) -> tuple[Indices, Floats]:
    """Cluster samples, and lay out their dendrogram.

    `hierarchy.dendrogram` is recursive, and exceeds the recursion limit on a chain of 1,000 samples.

    Args:
        values: Finite values of shape (sample_count, gene_count).
        distance: "pearson" or "euclidean".
        linkage: A method of `hierarchy.linkage`.

    Returns:
        The leaf order, and the (x, y) vertices of one polyline with NaN between links. Leaf i is at
        x = i + 0.5.
    """
    merges = hierarchy.linkage(_compute_distances(values, distance), linkage)
    leaf_order = hierarchy.leaves_list(merges)
    nodes = [(position + 0.5, 0.0) for position in np.argsort(leaf_order)]
    vertices = []
    for left_index, right_index, height, _ in merges:
        left, right = nodes[int(left_index)], nodes[int(right_index)]
        nodes.append(((left[0] + right[0]) / 2, height))
        vertices += [left, (left[0], height), (right[0], height), right, (np.nan, np.nan)]
    return leaf_order, np.array(vertices)


def _compute_distances(values: Floats, distance: str) -> Floats:
    if distance != "pearson":
        return np.asarray(pdist(values))
    # A constant sample counts as r = 0. Without the mask, rounding error would give it a correlation.
    is_variable = np.ptp(values, axis=1, keepdims=True) > 0
    distances = pdist(np.where(is_variable, values, np.nan), "correlation")
    return np.asarray(np.nan_to_num(distances, nan=1).clip(0))
