"""MDSS, the maximum difference subset algorithm (Lyons-Weiler et al., Genome Research 2003).

`fitting` runs the steps in `ranking`, `separation`, `jackknife`, `verification` and `signature`. Any gene test can
be combined with any of the `classifiers`.
"""
