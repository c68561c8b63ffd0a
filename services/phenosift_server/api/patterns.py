"""PatternsService."""

from collections.abc import AsyncIterator, Generator
from contextlib import aclosing, suppress
from dataclasses import replace

from phenosift.client.channel import Channel
from phenosift.core import matrix, modelfile
from phenosift.core.errors import Conflict, NotFound
from phenosift.core.parameters import EnumerationParameters, PatternParameters
from phenosift.core.parameters.messages import from_message
from phenosift.core.resource_name import ResourceName
from phenosift.v1 import patterns_pb2 as pb
from phenosift.v1.datasets_pb2 import DownloadDatasetRequest
from phenosift.v1.models_pb2 import ExportModelRequest, GetModelRequest, Model
from phenosift.v1.runs_pb2 import Design, Run, Specification
from phenosift_server import engine
from phenosift_server.api.admission import CallClass
from phenosift_server.api.auth import Caller, Role
from phenosift_server.api.datasets import Datasets
from phenosift_server.api.routing import Routes
from phenosift_server.api.rpc import iterate_in_thread, require_roles
from phenosift_server.api.samples import open_inline_matrix
from phenosift_server.api.submission import Submitter, build_specification
from phenosift_server.engine.executor import TaskExecutor
from phenosift_server.jobs.enumeration import Enumeration
from phenosift_server.jobs.scorers import Scorer
from phenosift_server.storage.runs import JobSpec


class Patterns:
    """The servicer. `selection` is the channel from which signatures are fetched, if there is one."""

    def __init__(self, submitter: Submitter, datasets: Datasets, selection: Channel | None) -> None:
        self._submitter = submitter
        self._service = submitter.service
        self._datasets = datasets
        self._selection = selection

    @require_roles(Role.ANALYSE, max_threads=8)  # each call may download a matrix from the selection service
    def Discover(self, request: pb.DiscoverRequest, caller: Caller) -> Run:
        return self._submitter.submit(request, caller, lambda: self._build_job(request))

    def _build_job(self, request: pb.DiscoverRequest) -> JobSpec:
        specification = build_specification(request, patterns=PatternParameters)
        if not request.signature:
            return JobSpec(specification, request.design)
        if self._selection is None:
            raise Conflict(
                "This patterns service has no selection service to fetch the signature from. "
                "Start it with --selection ADDRESS.",
                "NO_SELECTION_SERVICE",
            )
        return self._build_signature_job(self._selection, request.signature, specification, request.design)

    @require_roles(Role.ANALYSE, CallClass.SEARCH)
    async def EnumeratePatterns(
        self, request: pb.EnumeratePatternsRequest, _: Caller
    ) -> AsyncIterator[pb.EnumeratePatternsResponse]:
        executor = self._service.pool.create_executor()
        try:
            async with aclosing(iterate_in_thread(self._enumerate_patterns(request, executor))) as responses:
                async for response in responses:
                    yield response
        finally:
            executor.stop[0] = 1

    def _enumerate_patterns(
        self, request: pb.EnumeratePatternsRequest, executor: TaskExecutor
    ) -> Generator[pb.EnumeratePatternsResponse]:
        parameters = from_message(EnumerationParameters, "default", request.enumeration)
        if request.samples.HasField("dataset"):
            service = Routes({"patterns": self._service}).get_owner(request.samples.dataset)
            matrix_context = service.open_matrix(request.samples.dataset, executor)
        else:
            matrix_context = open_inline_matrix(request.samples, self._service.memory.runs, executor)
        with self._service.memory.reserve_stream_buffer(executor), matrix_context as input_matrix:
            enumeration = Enumeration(input_matrix, parameters, executor)
            for chunk in enumeration:
                yield pb.EnumeratePatternsResponse(data=chunk)
        if enumeration.truncated:
            yield pb.EnumeratePatternsResponse(truncated=True)

    def _build_signature_job(
        self, selection: Channel, name: str, specification: Specification, design: Design
    ) -> JobSpec:
        full_name = name if "/" in name else str(ResourceName("selection", "models", name))
        signature = selection.call(selection.models.GetModel, GetModelRequest(name=full_name))
        if signature.specification.HasField("patterns"):
            raise Conflict(f"{signature.name} is a catalog, not a signature.", "NOT_A_SIGNATURE")
        contrasts = signature.findings.contrasts
        gene_ids = tuple(dict.fromkeys(gene for contrast in contrasts for gene in contrast.genes))
        if not gene_ids:
            reasons = " ".join(contrast.empty_reason for contrast in contrasts)
            raise Conflict(f"The signature has no genes to search. {reasons}", "EMPTY_SIGNATURE")
        specification.signature = signature.name
        specification.dataset = specification.dataset or self._fetch_dataset(selection, signature)
        # Genes selected on the same samples leak their labels, so each fold must repeat the selection.
        if not self._is_independent(selection, signature, specification.dataset):
            specification.selection.CopyFrom(signature.specification.selection)
            specification.signature_preprocessing.CopyFrom(signature.specification.preprocessing)
        return JobSpec(specification, design, gene_ids)

    def _fetch_dataset(self, selection: Channel, signature: Model) -> str:
        """Copy the signature's training matrix unless it is stored here, and return its local name."""
        with suppress(NotFound):
            return self._service.store.datasets.get(_get_local_dataset_name(signature)).name
        request = DownloadDatasetRequest(name=signature.specification.dataset)

        def download() -> str:
            chunks = selection.stream(selection.datasets.DownloadDataset, request)
            return self._datasets.store_stream(self._service, chunks).name

        return selection.retry(download)

    def _is_independent(self, selection: Channel, signature: Model, dataset_name: str) -> bool:
        """Return whether the dataset shares no sample with the signature's training data."""
        if dataset_name == _get_local_dataset_name(signature):
            return False
        request = DownloadDatasetRequest(name=signature.specification.dataset)
        with self._service.open_matrix(dataset_name) as new_matrix:
            try:
                training_stream = selection.download(selection.datasets.DownloadDataset, request)
            except NotFound:  # an imported signature has no matrix, but has its samples' fingerprints
                export_request = ExportModelRequest(name=signature.name)
                file = modelfile.unpack(selection.download(selection.models.ExportModel, export_request))
                match_masks = Scorer.from_file(file).model_scorer.match_training_samples(new_matrix)
                return not any(mask.any() for mask in match_masks)
            return not engine.share_samples(new_matrix, matrix.decode(training_stream))


def _get_local_dataset_name(signature: Model) -> str:
    return str(replace(ResourceName.parse(signature.specification.dataset), service="patterns"))
