"""The transformer that removes a new sample's size factor or offset."""

import math

import numpy as np

from phenosift.core.errors import format_list
from phenosift_server.engine.preprocessing.reference_genes import to_log_values
from phenosift_server.engine.preprocessing.scale_checks import describe_scale_mismatch
from phenosift_server.engine.preprocessing.scaling import Scaling, compute_location_terms
from phenosift_server.engine.preprocessing.slope import describe_slope_mismatch
from phenosift_server.engine.preprocessing.summary import SampleSummary, TrainingSummary, summarize_sample
from phenosift_server.engine.preprocessing.transformer import Sample, Transformer, UnusableSample
from phenosift_server.engine.preprocessing.units import has_lost_ties, has_scaled_counts

MAX_ABSOLUTE_VALUE = 1e100  # sums of squares stay finite
_NEARLY_COMPLETE_FRACTION = 0.9
_MIN_NON_MODEL_GENES = 20
_OUTLIER_FACTOR = 1.5  # times the largest offset in training


class Normalizer(Transformer, frozen=True):
    """Checks that a sample is on the training scale, and brings it to the typical location."""

    scaling: Scaling
    training: TrainingSummary
    rejects_outliers: bool  # also decline other units and profiles that do not follow training's

    def transform(self, sample: Sample) -> None:
        original_values, summary = sample.values, summarize_sample(sample.values, self.scaling)
        if not summary.present_count:
            raise UnusableSample("It has no value for any training gene.")
        if summary.max_absolute_value > MAX_ABSOLUTE_VALUE:
            raise UnusableSample("It holds infinite values; mark them as missing.")
        if mismatch := describe_scale_mismatch(self.scaling, self.training, original_values, summary):
            raise UnusableSample(f"It is on another scale: {mismatch}.")
        if (location := self._estimate_location(sample, summary)) is not None:
            sample.values = self.scaling.normalize(original_values, location)
        if not self.rejects_outliers:
            return
        min_tied_fraction = self.training.min_tied_fraction
        sample.suspect_units = min_tied_fraction is not None and not has_scaled_counts(original_values)
        if sample.suspect_units and has_lost_ties(original_values, min_tied_fraction or 0.0):
            sample.rejection_reason = (
                "It is in other units: the model was trained on counts, and these values are no multiples of counts, "
                "as with TPM and FPKM. Provide counts, or train a model on these units."
            )
        else:
            sample.rejection_reason = describe_slope_mismatch(
                self.scaling, self.training, original_values, sample.values
            )

    def check_consistency(self, gene_count: int) -> None:
        scaling, training = self.scaling, self.training
        arrays = training.mean, training.variance, *training.class_means
        if len(arrays) < 3 or any(
            array.shape != (gene_count,) or not np.isfinite(array).all() for array in arrays
        ):
            raise ValueError("the training summary does not have a finite value for each gene")
        constants = np.array([scaling.typical_location, training.term_total])
        is_positive = scaling.scale == "log" or constants.min() > 0
        if not (is_positive and np.isfinite(constants).all() and training.variance.min() >= 0):
            raise ValueError("the training summary is out of range")
        is_known_gene = np.isin(scaling.reference_genes, np.arange(gene_count))
        if scaling.reference_means.shape != (is_known_gene.sum(),) or scaling.reference_genes.ndim != 1:
            raise ValueError("the reference genes do not match their means")

    def _estimate_location(self, sample: Sample, summary: SampleSummary) -> float | None:
        """None means that the sample is used as it is."""
        scaling, training = self.scaling, self.training
        if len(scaling.reference_genes):
            return self._estimate_from_reference_genes(sample)
        if not scaling.is_normalized and not training.shifts_outliers:
            return None
        if summary.present_count == len(sample.values):
            location, error = (
                self._compute_location(summary.term_total, training.term_total, len(sample.values)),
                0.0,
            )
        else:
            location, error = self._estimate_from_present_genes(sample)
        if training.shifts_outliers:
            is_outlier = (
                abs(location - scaling.typical_location) > _OUTLIER_FACTOR * training.max_offset + 3 * error
            )
            return location if is_outlier else None
        if scaling.scale != "log" and location * math.sqrt(MAX_ABSOLUTE_VALUE) <= scaling.typical_location:
            raise UnusableSample("Cannot estimate its size factor: all its values are 0.")
        return location

    def _estimate_from_reference_genes(self, sample: Sample) -> float:
        reference_values = sample.values[self.scaling.reference_genes]
        present_count = np.count_nonzero(~np.isnan(to_log_values(reference_values, self.scaling.scale)))
        if 2 * present_count < len(reference_values):
            gene_ids = format_list((sample.gene_ids[gene] for gene in self.scaling.reference_genes), 20)
            raise UnusableSample(f"It needs values for at least half of the reference genes {gene_ids}.")
        return float(self.scaling.compute_reference_locations(reference_values))

    def _estimate_from_present_genes(self, sample: Sample) -> tuple[float, float]:
        """The location and its error. The model's genes would bias a small set, and are left out of one."""
        scaling, training, is_present = self.scaling, self.training, ~np.isnan(sample.values)
        is_used = is_present.copy()
        is_nearly_complete = is_present.sum() >= _NEARLY_COMPLETE_FRACTION * training.typical_present_count
        if not is_nearly_complete:
            is_used[sample.model_genes] = False
        gene_count, expected_total = int(is_used.sum()), float(training.mean[is_used].sum())
        has_enough_genes = gene_count >= (1 if is_nearly_complete else _MIN_NON_MODEL_GENES)
        if has_enough_genes and (expected_total > 0 or scaling.scale == "log"):
            class_bias = np.abs(training.class_means[:, is_used].sum(axis=1) - expected_total).max()
            total_error = math.hypot(math.sqrt(training.variance[is_used].sum()), class_bias)
            biased_location = self._compute_location(expected_total + total_error, expected_total, gene_count)
            error = 0.0 if is_nearly_complete else abs(biased_location - scaling.typical_location)
            if error <= training.max_location_error:
                total = float(compute_location_terms(sample.values[is_used], scaling.scale).sum())
                return self._compute_location(total, expected_total, gene_count), error
        if training.shifts_outliers:
            offset = abs(float((sample.values - training.mean)[is_present].mean()))
            if (
                offset
                <= _OUTLIER_FACTOR * training.max_offset + 2 * np.sqrt(training.variance[is_present]).mean()
            ):
                return scaling.typical_location, 0.0
        raise UnusableSample(
            f"Cannot estimate its size factor from its {gene_count:,} non-model genes. Provide more of the "
            f"{len(is_used):,} training genes, or train again on the full matrix with reference_genes that this panel "
            "measures."
        )

    def _compute_location(self, total: float, expected_total: float, gene_count: int) -> float:
        if self.scaling.scale == "log":
            return self.scaling.typical_location + (total - expected_total) / gene_count
        return self.scaling.typical_location * total / expected_total
