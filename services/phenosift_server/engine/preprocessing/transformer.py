"""The interface of a preprocessing step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from phenosift.core.parameters import PreprocessingParameters
from phenosift_server.engine.types import Floats, Indices, Record


class UnusableSample(Exception):
    """No score of a sample would mean anything; the message says why."""


@dataclass
class Sample:
    """One sample on its way through the transformers, which update it in place."""

    values: Floats  # a value or NaN for each training gene
    gene_ids: Sequence[str]
    model_genes: Indices  # the genes that scores depend on
    rejection_reason: str = ""  # why the sample gets a score but no call
    suspect_units: bool = False  # its values suggest other units than training's


class Transformer(Record, frozen=True):
    """One fitted preprocessing step. A model stores a list of them."""

    # Whether it applies one function to every value. At the end of the list, it is given only the genes in use.
    is_elementwise: ClassVar[bool] = False

    def transform(self, sample: Sample) -> None:
        """Replace `sample.values` by their transformed values.

        Raises:
            UnusableSample: The sample cannot be brought to the training scale.
        """
        raise NotImplementedError

    def inverse_transform(self, values: Floats) -> Floats:
        """Return transformed values of any genes in this step's input units, for a typical sample."""
        return values

    def check_consistency(self, gene_count: int) -> None:
        """Raise ValueError if fields that were read from a file disagree with each other or with `gene_count`."""


class FoldTransformer(Transformer, frozen=True):
    """A step that follows size factors and the logarithm, and that each fold fits for itself."""

    @classmethod
    def fit(cls, values: Floats, rows: Indices, parameters: PreprocessingParameters) -> Self | None:
        """Learn from the `rows` of `values` (samples × genes) alone; return None if the step does not apply."""
        raise NotImplementedError


def invert_transformers(transformers: Sequence[Transformer], values: Floats) -> Floats:
    """Return preprocessed `values` in the user's units, for a sample with a size factor of 1."""
    for transformer in reversed(transformers):
        values = transformer.inverse_transform(values)
    return values
