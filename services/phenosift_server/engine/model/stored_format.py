"""The tags and fields of `predictor.msgpack`. Each estimator declares those of its own models."""

import phenosift_server.engine.estimators
import phenosift_server.engine.preprocessing.registry  # noqa: F401 - they declare their stored types
from phenosift.core.modelfile import FORMAT_VERSION, ModelFile
from phenosift_server.engine.decision.calibration import Calibration
from phenosift_server.engine.decision.centroids import Centroids
from phenosift_server.engine.decision.novelty import NoveltyDetector, RangeCheck
from phenosift_server.engine.decision.open_set import OpenSetCheck
from phenosift_server.engine.decision.profile import ProfileCheck
from phenosift_server.engine.decision.residuals import DistortionCheck, Subspace
from phenosift_server.engine.decision.rule import DecisionRule
from phenosift_server.engine.model.migrations import MIGRATIONS
from phenosift_server.engine.model.predictor import ContrastModel, Predictor
from phenosift_server.engine.outcomes.contrasts import ContrastSpec
from phenosift_server.engine.preprocessing.normalizer import Normalizer
from phenosift_server.engine.preprocessing.scaling import LogTransform, Scaling
from phenosift_server.engine.preprocessing.summary import TrainingSummary
from phenosift_server.engine.preprocessing.zeros import ZeroMask
from phenosift_server.engine.samples.duplicate_detection import SampleFingerprints
from phenosift_server.engine.schema import Document, declare_stored_type, from_document, to_document
from phenosift_server.engine.serialization import decode, encode
from phenosift_server.engine.statistics.imputation import Imputer
from phenosift_server.engine.types import Detection

declare_stored_type("Predictor", Predictor, "gene_ids transformers contrasts rule probe_samples fingerprints")
declare_stored_type("SampleFingerprints", SampleFingerprints, "sample_ids checksums ranks")

declare_stored_type("ZeroMask", ZeroMask, "zero_rates mean_roots")
declare_stored_type("Normalizer", Normalizer, "scaling training rejects_outliers")
declare_stored_type("LogTransform", LogTransform, "scale cofactor")
declare_stored_type(
    "Scaling",
    Scaling,
    "scale is_applied is_normalized typical_location cofactor upper_bound reference_genes reference_means",
)
declare_stored_type(
    "TrainingSummary",
    TrainingSummary,
    "mean variance class_means term_total max_location_error max_absolute_value has_negatives is_centred "
    "typical_present_count max_offset shifts_outliers min_tied_fraction fixed_deviation",
)

declare_stored_type("ContrastModel", ContrastModel, "model detection mean_case mean_control")
declare_stored_type("Detection", Detection, "genes detection_limits fill_values")
declare_stored_type("Imputer", Imputer, "midpoint difference weights")

declare_stored_type("DecisionRule", DecisionRule, "spec calibrations novelty")
declare_stored_type("ContrastSpec", ContrastSpec, "class_names cases control named_controls")
declare_stored_type(
    "Calibration", Calibration, "score_scale slope intercept prior_log_odds threshold max_score_error"
)
declare_stored_type("NoveltyDetector", NoveltyDetector, "profile ranges centroids distortion open_set")
declare_stored_type(
    "ProfileCheck", ProfileCheck, "mean radius template is_signed min_correlation spread_range"
)
declare_stored_type("RangeCheck", RangeCheck, "low high")
declare_stored_type(
    "Centroids", Centroids, "genes deviations means typical_distance gap_scales lengths noise_gains"
)
declare_stored_type(
    "DistortionCheck",
    DistortionCheck,
    "subspace deviations stable_genes variable_genes max_stable_residual max_excess",
)
declare_stored_type("OpenSetCheck", OpenSetCheck, "subspace high_residual min_product")
declare_stored_type("Subspace", Subspace, "genes mean scale basis inverse_kernel")


def encode_predictor(predictor: Predictor) -> bytes:
    """Return the content of `predictor.msgpack`, in the current format."""
    return encode(to_document(predictor))


def decode_predictor(data: bytes) -> Predictor:
    """Invert `encode_predictor`.

    Raises:
        ValueError: A field is missing, unknown or of the wrong type.
    """
    if not isinstance(predictor := from_document(decode(data, Document)), Predictor):
        raise ValueError("it is no Predictor")
    return predictor


def load_predictor(file: ModelFile) -> Predictor:
    """Decode the predictor of a model file of any released format, migrating it in memory.

    Raises:
        ValueError: The predictor does not have the fields of its format.
    """
    data = file.predictor
    for version in range(file.format_version, FORMAT_VERSION):
        try:
            data = encode(MIGRATIONS[version](decode(data, Document), file))
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"it does not have the fields of format {version}: {error}") from error
    return decode_predictor(data)
