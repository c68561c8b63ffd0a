"""Brings the predictor of each earlier model format to the next. It works on documents, and imports no class."""

import math
from typing import Any

import numpy as np

from phenosift.core.modelfile import ModelFile
from phenosift_server.engine.schema import Document
from phenosift_server.engine.types import Floats


def _migrate_format_1(old: Document, file: ModelFile) -> Document:
    no_genes, no_values = np.zeros(0, np.int64), np.zeros(0)
    scaling = _rename_fields(
        old["transform"],
        "Scaling",
        "applied:is_applied levelled:is_normalized level:typical_location knee:cofactor",
        upper_bound=math.inf,
        reference_genes=no_genes,
        reference_means=no_values,
    )
    summary = _rename_fields(
        old["reference"],
        "TrainingSummary",
        "total:term_total largest_error:max_location_error peak:max_absolute_value centred:is_centred "
        "usual_count:typical_present_count widest_offset:max_offset",
        min_tied_fraction=None,
        fixed_deviation=None,
    )
    scale = scaling["scale"] if scaling["is_applied"] else "log"
    transformers = [
        {
            "type": "Normalizer",
            "scaling": scaling,
            "training": summary,
            "rejects_outliers": bool(old["ranges"]),
        },
        {"type": "LogTransform", "scale": scale, "cofactor": scaling["cofactor"]},
    ]
    if scaling["is_applied"]:
        zero_rates = _approximate_zero_rates(scale, summary)
        mean_roots = summary["mean"] if scale == "counts" else None
        transformers.insert(0, {"type": "ZeroMask", "zero_rates": zero_rates, "mean_roots": mean_roots})
    calibration_names = "spread:score_scale prior:prior_log_odds"
    calibrations = [
        _rename_fields(model.pop("calibration"), "Calibration", calibration_names, max_score_error=0.5)
        for model in old["models"]
    ]
    detection = {
        "type": "Detection",
        "genes": no_genes,
        "detection_limits": no_values,
        "fill_values": no_values,
    }
    profile_names = "reach:radius signed:is_signed least_likeness:min_correlation"
    novelty = old["ranges"] and {
        "type": "NoveltyDetector",
        "profile": old["profile"] and _rename_fields(old["profile"], "ProfileCheck", profile_names),
        "ranges": _rename_fields(old["ranges"], "RangeCheck", ""),
        **dict.fromkeys(["centroids", "distortion", "open_set"]),
    }
    spec = _rename_fields(old["question"], "ContrastSpec", "names:class_names")
    return {
        "type": "Predictor",
        "gene_ids": old["genes"],
        "transformers": transformers,
        "contrasts": [
            _rename_fields(model, "ContrastModel", "method:model", detection=detection)
            for model in old["models"]
        ],
        "rule": {"type": "DecisionRule", "spec": spec, "calibrations": calibrations, "novelty": novelty},
        "probe_samples": _read_probe_samples(old, file),
        "fingerprints": _rename_fields(
            old["roster"], "SampleFingerprints", "samples:sample_ids fingerprints:checksums"
        ),
    }


def _rename_fields(document: Document, tag: str, renames: str, **new_fields: Any) -> Document:
    """`renames` holds `old:new` for each field that changes its name."""
    new_names = dict(rename.split(":") for rename in renames.split())
    return {new_names.get(name, name): value for name, value in document.items()} | new_fields | {"type": tag}


def _approximate_zero_rates(scale: str, summary: Document) -> Floats:
    """Format 1 did not count zeros, so each gene's range is taken as 4 standard deviations around its mean."""
    distances = np.maximum(np.abs(summary["mean"]) - 4 * np.sqrt(summary["variance"]), 0)
    if summary["has_negatives"]:
        return np.where(distances > 0, 700.0, -math.log(0.01))
    return np.asarray(np.exp2(np.minimum(distances, 9)) - 1 if scale == "log" else distances**2)


def _read_probe_samples(old: Document, file: ModelFile) -> Floats:
    profiles = file.tables["profiles"].to_pydict()
    values_by_gene = dict(zip(profiles["gene"], profiles["modelled"], strict=True))
    input_genes = np.unique(np.concatenate([model["method"]["genes"] for model in old["models"]]))
    values = np.full((len(old["roster"]["samples"]), len(input_genes)), np.nan)
    for column, gene in enumerate(input_genes):
        values[:, column] = values_by_gene.get(old["genes"][gene], np.nan)
    return values[:: len(values) // 48 + 1]


MIGRATIONS = {1: _migrate_format_1}  # by the format that each starts from
