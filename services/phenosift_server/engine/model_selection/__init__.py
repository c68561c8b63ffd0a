"""Cross-validation and the permutation test, written once for every outcome and estimator."""
