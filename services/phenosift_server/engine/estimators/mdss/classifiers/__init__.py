"""The classifiers that a signature can use.

A trained classifier is a record with two methods, whose `values` have shape (sample_count, gene_count) and no NaN:
`score(values)`, positive for a case, and `compute_contributions(values)`, each gene's term of each score. To add one,
list it in `Classifier` and `train_classifier`. It then supports every gene test.
"""

from phenosift.core.parameters import SelectionParameters
from phenosift_server.engine.estimators.mdss.classifiers.clustering import ClusteringClassifier
from phenosift_server.engine.estimators.mdss.classifiers.lda import train_shrinkage_lda
from phenosift_server.engine.estimators.mdss.classifiers.linear import LinearClassifier
from phenosift_server.engine.estimators.mdss.classifiers.neighbours import KnnClassifier
from phenosift_server.engine.estimators.mdss.classifiers.svm import train_linear_svm
from phenosift_server.engine.estimators.mdss.classifiers.voting import train_weighted_voting
from phenosift_server.engine.types import Flags, Floats

Classifier = LinearClassifier | KnnClassifier | ClusteringClassifier


def train_classifier(
    values: Floats, is_case: Flags, statistic: Floats, parameters: SelectionParameters
) -> Classifier:
    """Return the trained classifier that `parameters.classifier` names.

    Args:
        values: Training values of shape (sample_count, gene_count), without NaN.
        is_case: Labels of shape (sample_count,).
        statistic: The gene test's statistics, of shape (gene_count,).
        parameters: The classifier and its hyperparameters.
    """
    match parameters.classifier:
        case "lda":
            return train_shrinkage_lda(values, is_case, statistic, parameters.shrinkage)
        case "voting":
            return train_weighted_voting(values, is_case)
        case "svm":
            return train_linear_svm(values, is_case, parameters.svm_cost)
        case "neighbours":
            return KnnClassifier(values, is_case, parameters.distance, parameters.neighbours)
        case _:
            return ClusteringClassifier(values, is_case, parameters.distance, parameters.linkage)
