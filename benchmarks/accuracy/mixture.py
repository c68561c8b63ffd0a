"""A simulated phenotype made of three subgroups, each tight on its own ten marker genes."""

import numpy as np

from benchmarks.accuracy.tasks import Floats, Problem, to_frame

GENES = 418
SUBGROUPS = (range(0, 10), range(4, 14), range(12, 22))
MARKERS = sorted(set().union(*SUBGROUPS))
MARKER_SD = 0.2
TRAINING_CONTROLS, TRAINING_CASES = 48, 18
TEST_CONTROLS, TEST_CASES = 300, 300
SEEDS = 10


def generate_problem(seed: int) -> Problem:
    """One draw, with a single split. Genes are standard normal, except a case's own markers, near ±1."""
    rng = np.random.default_rng(seed)
    centres = [rng.choice([-1.0, 1.0], len(markers)) for markers in SUBGROUPS]

    def simulate_cases(count: int) -> Floats:
        values = rng.standard_normal((count, GENES))
        for block, markers, centre in zip(np.split(values, len(SUBGROUPS)), SUBGROUPS, centres, strict=True):
            block[:, markers] = rng.normal(centre, MARKER_SD, (len(block), len(markers)))
        return values

    blocks = [
        rng.standard_normal((TRAINING_CONTROLS, GENES)),
        simulate_cases(TRAINING_CASES),
        rng.standard_normal((TEST_CONTROLS, GENES)),
        simulate_cases(TEST_CASES),
    ]
    is_case = np.repeat([False, True, False, True], [len(block) for block in blocks])
    training, test = np.split(np.arange(len(is_case)), [TRAINING_CONTROLS + TRAINING_CASES])
    return Problem(f"mixture-{seed}", to_frame(np.vstack(blocks)), is_case, "log", ((training, test),))
