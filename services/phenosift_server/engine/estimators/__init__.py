"""The registry of estimators."""

from phenosift.core.errors import InvalidInput
from phenosift_server.engine.config import PipelineConfig
from phenosift_server.engine.estimators.base import Estimator
from phenosift_server.engine.estimators.mdss.estimator import MdssEstimator
from phenosift_server.engine.estimators.splash.estimator import SplashEstimator

# The first that accepts a configuration is used. A catalog on a signature has the parameters of both.
ESTIMATORS: list[type[Estimator]] = [SplashEstimator, MdssEstimator]


def create_estimator(config: PipelineConfig) -> Estimator:
    """Return the estimator that `config` asks for.

    Raises:
        InvalidInput: No estimator accepts `config`.
    """
    for estimator_class in ESTIMATORS:
        if estimator := estimator_class.from_config(config):
            return estimator
    raise InvalidInput("The configuration has the parameters of no estimator.", "NO_ESTIMATOR")
