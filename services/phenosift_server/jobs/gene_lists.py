"""Finding the stored model, if any, that selected the genes of a submitted matrix on the same samples."""

import heapq
import logging
from collections.abc import Sequence
from typing import Protocol

from scipy import special

from phenosift.core import modelfile
from phenosift.core.matrix import Matrix
from phenosift_server import engine
from phenosift_server.jobs.failures import translate_exception
from phenosift_server.storage.models import Models

_MAX_CANDIDATES = 8  # per service; each costs the loading of a model file
_MAX_CHANCE = 1e-3  # that a random subset of the training genes contains as many given genes

log = logging.getLogger(__name__)


class ModelRepository(Protocol):
    """The models of one service, in this process or another."""

    def list_candidates(self, gene_ids: Sequence[str]) -> Sequence[str]:
        """Return the names of the few models that most likely selected `gene_ids`, the likeliest first."""

    def read_model(self, name: str) -> bytes:
        """Return the file of the model `name`."""


class LocalRepository:
    """The `ModelRepository` of a store in this process."""

    def __init__(self, models: Models) -> None:
        self._models = models

    def list_candidates(self, gene_ids: Sequence[str]) -> list[str]:
        """See `ModelRepository`. Reads no model file."""
        unique_ids, p_values = set(gene_ids), {}
        for name, findings in self._models.list_selected_genes(min_gene_count=len(gene_ids) + 1):
            if engine.may_be_gene_list(unique_ids, findings):
                model_genes = {gene for contrast in findings.contrasts for gene in contrast.genes}
                shared_count = len(model_genes & unique_ids)
                retained_fraction = len(gene_ids) / findings.gene_count
                if retained_fraction**shared_count < _MAX_CHANCE:
                    p_values[name] = special.bdtrc(shared_count - 1, len(model_genes), retained_fraction)
        return heapq.nsmallest(_MAX_CANDIDATES, p_values, key=p_values.__getitem__)

    def read_model(self, name: str) -> bytes:
        """See `ModelRepository`."""
        return self._models.read(name)


def find_gene_list_source(repositories: Sequence[ModelRepository], matrix: Matrix) -> str:
    """Return the name of a model that selected the genes of `matrix` on its samples, or "" if there is none.

    An unreachable repository, or a corrupt or deleted model, is logged and skipped.
    """
    for repository in repositories:
        try:
            candidate_names = repository.list_candidates(matrix.genes)
        except Exception as error:
            _log_skipped("A service's models", error)
            continue
        for name in candidate_names:
            try:
                if engine.is_gene_list(matrix, modelfile.unpack(repository.read_model(name))):
                    return name
            except Exception as error:
                _log_skipped(name, error)
    return ""


def _log_skipped(subject: str, error: Exception) -> None:
    fields = {"reason": translate_exception(error).reason}
    log.warning("%s could not be checked as the source of a gene list", subject, extra=fields)
