"""The tables of a model and of a classification: one layout for the wire, the model file and the store.

`case` names the class that a row refers to, so a model of several classes has rows for each.
Expression values and intervals are in the user's units, for a sample with the median size factor.
"""

import pyarrow as pa

_string, _float, _integer, _boolean = pa.string(), pa.float64(), pa.int64(), pa.bool_()
_strings, _floats = pa.list_(_string), pa.list_(_float)


def _make_schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items())


MODEL_TABLES = {
    # Every sample of the matrix. role: training, neutral (unlabelled) or excluded (with its reason).
    "samples": _make_schema(
        sample=_string, label=_string, role=_string, reason=_string, group=_string, batch=_string
    ),
    # The genes that scores depend on, best first. chosen_share is the selection frequency across folds.
    "genes": _make_schema(
        case=_string,
        gene=_string,
        symbol=_string,
        description=_string,
        statistic=_float,
        p_value=_float,
        fdr=_float,
        jackknife_index=_float,
        mean_case=_float,
        mean_control=_float,
        chosen_share=_float,
    ),
    # Those genes over the training samples, in the order of `samples`: as modelled, and in the user's units.
    "profiles": _make_schema(gene=_string, modelled=_floats, values=_floats),
    # Signature: the genes of the initial set, whether or not the jackknife kept them.
    "candidates": _make_schema(
        case=_string, gene=_string, statistic=_float, jackknife_index=_float, selected=_boolean
    ),
    # Signature: resubstitution accuracy, as the number of correct samples with the top `size` genes.
    "placement": _make_schema(case=_string, size=_integer, placed=_integer, samples=_integer),
    # Catalog: a row per pattern, numbered from 1. kind: subgroup, or shared for what all cases have in common.
    # `samples` support the pattern; `covers` lists the training samples, of any class, that score above 0 on it.
    "patterns": _make_schema(
        case=_string,
        pattern=_integer,
        kind=_string,
        support=_integer,
        samples=_strings,
        genes=_strings,
        intervals=pa.list_(pa.struct([("gene", _string), ("low", _float), ("high", _float)])),
        delta=_float,
        p=_float,
        log10_p=_float,
        permutation_p=_float,
        promiscuity=_float,
        in_cover=_boolean,
        covers=_strings,
        significant=_boolean,  # against permuted labels; null for the shared pattern and without validation
    ),
    # Validation: each sample's result when held out, a row per repeat.
    "held_out": _make_schema(
        case=_string,
        sample=_string,
        repeat=_integer,
        fold=_integer,
        is_case=_boolean,
        score=_float,
        probability=_float,
        call=_string,
    ),
    # Validation: held-out error rates against the threshold, ascending.
    "thresholds": _make_schema(
        case=_string, threshold=_float, false_positive_rate=_float, false_negative_rate=_float
    ),
    # Validation: the held-out AUC under each permutation of the labels.
    "permutations": _make_schema(permutation=_integer, auc=_float),
    # Validation: how often each gene was chosen in any fold.
    "stability": _make_schema(case=_string, gene=_string, chosen_share=_float),
}

# call is null when declined, and reason then says why; with a call, reason may name imputed genes.
# A model of several cases adds columns for each.
CALLS = _make_schema(
    sample=_string, call=_string, score=_float, probability=_float, reason=_string, pattern=_integer
)

# One sample's genes, largest |contribution| first. position: below, inside or above the pattern's interval.
EXPLANATION = _make_schema(
    case=_string,
    gene=_string,
    value=_float,
    contribution=_float,
    mean_case=_float,
    mean_control=_float,
    pattern=_integer,
    low=_float,
    high=_float,
    position=_string,
)
