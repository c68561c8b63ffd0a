"""Models that are ready to score, and their cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from phenosift.core import modelfile
from phenosift.v1.models_pb2 import Model
from phenosift_server import engine

_CACHE_SIZE = 64


@dataclass(frozen=True)
class Scorer:
    """A model's metadata with its decoded predictor."""

    model: Model
    model_scorer: engine.ModelScorer

    @classmethod
    def from_file(cls, file: modelfile.ModelFile) -> "Scorer":
        """Decode the predictor of `file`.

        Raises:
            InvalidInput: The predictor is corrupt.
        """
        try:
            return cls(file.model, engine.ModelScorer(engine.load_predictor(file)))
        except (ValueError, MemoryError) as error:
            raise modelfile.make_corruption_error(f"its predictor is not consistent ({error})") from error


def create_scorer_cache(read_model_file: Callable[[str], bytes]) -> Callable[[str], Scorer]:
    """Return a thread-safe, LRU-cached function from a model's canonical name to its scorer."""

    @lru_cache(_CACHE_SIZE)
    def load_scorer(name: str) -> Scorer:
        return Scorer.from_file(modelfile.unpack(read_model_file(name)))

    return load_scorer
