"""The registry of further preprocessing steps."""

from phenosift_server.engine.preprocessing.transformer import FoldTransformer

# Applied in this order, after size factors and the logarithm.
TRANSFORMERS: list[type[FoldTransformer]] = []
