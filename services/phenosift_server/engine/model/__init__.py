"""What a model file stores: the predictor, its schema and migrations, and the result tables."""
