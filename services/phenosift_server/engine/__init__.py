"""Training, validation and scoring on arrays. It knows neither gRPC nor DuckDB."""

from phenosift_server.engine.config import Design, PipelineConfig
from phenosift_server.engine.inference.scorer import Calls, Evaluation, ModelScorer
from phenosift_server.engine.model.predictor import Predictor
from phenosift_server.engine.model.stored_format import encode_predictor, load_predictor
from phenosift_server.engine.preselection import is_gene_list, may_be_gene_list
from phenosift_server.engine.samples.duplicate_detection import share_samples
from phenosift_server.engine.training import TrainingResult, check_input, train_model

__all__ = [
    "Calls",
    "Design",
    "Evaluation",
    "ModelScorer",
    "PipelineConfig",
    "Predictor",
    "TrainingResult",
    "check_input",
    "encode_predictor",
    "is_gene_list",
    "load_predictor",
    "may_be_gene_list",
    "share_samples",
    "train_model",
]
