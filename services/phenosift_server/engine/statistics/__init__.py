"""Statistics of genes that several estimators share."""
