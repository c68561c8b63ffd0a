from functools import cache, partial

import pytest

import phenosift
from tests.report.cohorts import (
    SPECIAL_CASE,
    simulate_noise,
    simulate_separable_intensities,
    simulate_skewed_intensities,
    simulate_special_ids,
    simulate_subgroups,
)

NO_PERMUTATIONS = {"repeats": 1, "permutations": 0}
NO_VALIDATION = {"validate": False}
simulate_three_classes = partial(simulate_subgroups, classes="abc")

# name: (Lab method, cohort factory, arguments). `case` defaults to "sick".
MODELS = {
    "signature": (
        "select",
        simulate_subgroups,
        {"max_genes": 12, "seed": 7, "repeats": 2, "permutations": 19},
    ),
    "catalog": ("discover", simulate_subgroups, {"repeats": 1, "permutations": 2}),
    "paper signature": ("select", simulate_separable_intensities, {"preset": "paper", "permutations": 0}),
    "skewed catalog": ("discover", simulate_skewed_intensities, NO_VALIDATION),
    "paper catalog": ("discover", simulate_subgroups, {"preset": "paper", **NO_VALIDATION}),
    "special signature": ("select", simulate_special_ids, {"case": SPECIAL_CASE, **NO_PERMUTATIONS}),
    "special catalog": ("discover", simulate_special_ids, {"case": SPECIAL_CASE, **NO_PERMUTATIONS}),
    "multiclass signature": ("select", simulate_three_classes, {"case": None, **NO_PERMUTATIONS}),
    "multiclass catalog": ("discover", simulate_three_classes, {"case": ["a", "c"], **NO_VALIDATION}),
    "large catalog": ("discover", partial(simulate_subgroups, 500, 60), NO_VALIDATION),
    "one gene": ("select", simulate_subgroups, {"min_genes": 1, "max_genes": 1, **NO_VALIDATION}),
    "empty signature": (
        "select",
        simulate_noise,
        {"separation": "perfect", "classifier": "clustering", **NO_PERMUTATIONS},
    ),
    "empty catalog": ("discover", simulate_noise, {"preset": "paper", "max_p": 1e-200, **NO_VALIDATION}),
}


@pytest.fixture(scope="session")
def get_model():
    """A function that returns the model of a name in MODELS, training it on first use."""
    with phenosift.connect() as lab:

        @cache
        def train_model(name):
            method, simulate_cohort, arguments = MODELS[name]
            return getattr(lab, method)(*simulate_cohort(), **{"case": "sick", **arguments})

        yield train_model


@pytest.fixture(params=MODELS)
def model(request, get_model):
    return get_model(request.param)
