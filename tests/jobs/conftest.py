from tests.api.conftest import data, model_file

__all__ = ["data", "model_file"]
