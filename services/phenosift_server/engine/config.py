"""The inputs of a training run, beside its matrix."""

from phenosift.core.parameters import (
    PatternParameters,
    PreprocessingParameters,
    SelectionParameters,
    ValidationParameters,
)
from phenosift_server.engine.types import Record


class Design(Record, frozen=True):
    """What is to be predicted, in the user's own text. The three mappings are by sample id."""

    label: str  # the name of the label column, for messages
    labels: dict[str, str]
    cases: tuple[str, ...]  # empty: every class but the controls
    controls: tuple[str, ...]  # empty: every other labelled sample
    groups: dict[str, str]
    batches: dict[str, str]
    group_column: str = ""  # the annotation that `groups` came from, unless the user named it


class PipelineConfig(Record, frozen=True):
    """What to fit: a signature, a catalog, or (with both) a catalog on the genes of a signature."""

    preprocessing: PreprocessingParameters
    validation: ValidationParameters
    selection: SelectionParameters | None = None
    patterns: PatternParameters | None = None
    # The genes of the signature that a catalog is built on. With `selection`, folds select their own instead.
    genes: tuple[str, ...] = ()
    signature_preprocessing: PreprocessingParameters | None = None  # None: the same as the catalog's
    gene_list_source: str = ""  # the model that selected the matrix's genes on the same samples
