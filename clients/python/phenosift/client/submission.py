"""Submitting a run, and uploading its matrix only if the service lacks it."""

import uuid
from contextlib import suppress

from phenosift.client.channel import Channel
from phenosift.client.connection import Connection
from phenosift.core.errors import Conflict, NotFound
from phenosift.core.matrix import Matrix
from phenosift.core.resource_name import ResourceName
from phenosift.v1.datasets_pb2 import GetDatasetRequest
from phenosift.v1.patterns_pb2 import DiscoverRequest
from phenosift.v1.runs_pb2 import Run
from phenosift.v1.selection_pb2 import SelectRequest

_REASONS_TO_UPLOAD = ("DATASET_NOT_FOUND", "DAMAGED_STORE")  # an upload also repairs a corrupt copy


def submit_run(
    connection: Connection,
    request: SelectRequest | DiscoverRequest,
    matrix: Matrix,
    signature_dataset: str = "",
) -> Run:
    """Start a run. The request is sent first, so that an invalid one costs no upload.

    If the service refuses the run, it deletes a matrix that was uploaded for it.

    Args:
        connection: The services.
        request: The request, whose `dataset` this sets, and its `request_id` if that is empty.
        matrix: The training matrix.
        signature_dataset: For a catalog on a signature, the name of the signature's training dataset.

    Returns:
        The queued run.

    Raises:
        InvalidInput: If the labels, the parameters or the matrix cannot be analysed.
        LimitExceeded: If the service's queue, memory or disk is full.
    """
    request.request_id = request.request_id or uuid.uuid4().hex
    service = "selection" if isinstance(request, SelectRequest) else "patterns"
    channel = connection.get_channel(service)
    matrix_hash = matrix.hash()
    dataset_name = str(ResourceName(service, "datasets", matrix_hash))
    with suppress(NotFound):  # makes an existing dataset permanent, so that a refusal does not delete it
        channel.call(channel.datasets.GetDataset, GetDatasetRequest(name=dataset_name))

    if signature_dataset == str(ResourceName("selection", "datasets", matrix_hash)):
        # The patterns service fetches the matrix from the selection service, if it is intact there.
        with suppress(NotFound, Conflict):
            return _send_request(channel, request)
    request.dataset = dataset_name
    try:
        return _send_request(channel, request)
    except (NotFound, Conflict) as error:
        if error.reason not in _REASONS_TO_UPLOAD:
            raise
    connection.upload_matrix(service, matrix)
    return _send_request(channel, request)


def _send_request(channel: Channel, request: SelectRequest | DiscoverRequest) -> Run:
    if isinstance(request, SelectRequest):
        return channel.call(channel.selection.Select, request)
    return channel.call(channel.patterns.Discover, request)
