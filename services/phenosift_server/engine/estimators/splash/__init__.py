"""Sub-phenotype patterns (Califano, Stolovitzky and Tu, ISMB 2000). `fitting` runs the steps."""
