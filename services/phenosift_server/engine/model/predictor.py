"""A trained model: all that scoring needs."""

import numpy as np
from msgspec.structs import astuple

from phenosift_server.engine.decision.rule import DecisionRule
from phenosift_server.engine.estimators.base import FittedModel
from phenosift_server.engine.preprocessing.transformer import Transformer
from phenosift_server.engine.samples.duplicate_detection import SampleFingerprints
from phenosift_server.engine.types import Detection, Floats, Indices, Record


class ContrastModel(Record, frozen=True):
    """One case against its controls."""

    model: FittedModel
    detection: Detection  # among the model's genes
    mean_case: Floats  # of each of the model's genes, in the user's units
    mean_control: Floats


class Predictor(Record, frozen=True):
    """A repeated gene id stands for the mean of its rows, in training and in scoring alike."""

    gene_ids: tuple[str, ...]  # every training gene, ascending; a model's genes are indices into it
    transformers: tuple[Transformer, ...]
    contrasts: tuple[ContrastModel, ...]
    rule: DecisionRule
    # Some training samples × `get_input_genes`, on which the cost of imputation is measured.
    probe_samples: Floats
    fingerprints: SampleFingerprints  # of the training samples

    def get_input_genes(self) -> Indices:
        """Return the genes that any model is given, ascending."""
        return np.unique(np.concatenate([contrast.model.genes for contrast in self.contrasts]))

    def get_used_genes(self) -> Indices:
        """Return the genes that any score depends on, ascending."""
        return np.unique(np.concatenate([contrast.model.get_used_genes() for contrast in self.contrasts]))

    def get_detection_genes(self) -> Indices:
        """Return the used genes for which a missing value is a non-detection, ascending."""
        genes = [contrast.model.genes[contrast.detection.genes] for contrast in self.contrasts]
        return np.intersect1d(np.concatenate(genes), self.get_used_genes())

    def check_consistency(self) -> None:
        """Raise ValueError unless the parts fit together, as those of a model file may not."""
        gene_count, spec, calibrations = len(self.gene_ids), self.rule.spec, self.rule.calibrations
        classes = [*spec.cases, *([] if spec.control is None else [spec.control])]
        input_genes = self.get_input_genes()
        is_consistent = {
            "genes": gene_count and len(set(self.gene_ids)) == gene_count,
            "classes": sorted(classes) == list(range(len(spec.class_names))),
            "contrasts": len(self.contrasts) == len(spec.cases) == len(calibrations),
            "gene indices": all(contrast.model.genes.ndim == 1 for contrast in self.contrasts)
            and ((input_genes >= 0) & (input_genes < gene_count)).all(),
            "calibrations": all(
                np.isfinite(astuple(fit)).all() and fit.score_scale > 0 for fit in calibrations
            ),
            "training samples": gene_count and self.fingerprints.is_consistent(gene_count),
        }
        if faulty_parts := [part for part, holds in is_consistent.items() if not holds]:
            raise ValueError(f"inconsistent {', '.join(faulty_parts)}")
        for transformer in self.transformers:
            transformer.check_consistency(gene_count)
        if self.rule.novelty:
            self.rule.novelty.run_self_check(len(self.get_used_genes()), gene_count)
