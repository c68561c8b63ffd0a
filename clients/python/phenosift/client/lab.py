"""`connect`, and the analyses that a connection offers."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from phenosift.client import embedded
from phenosift.client.channel import Channel, Credentials
from phenosift.client.connection import Connection
from phenosift.client.design import build_design
from phenosift.client.enumeration import PatternStream
from phenosift.client.inputs import Annotation, Cohort, Data
from phenosift.client.model import Catalog, Model, Signature
from phenosift.client.records import Records
from phenosift.client.run import Run
from phenosift.client.submission import submit_run
from phenosift.core import modelfile, streams
from phenosift.core.errors import InvalidInput
from phenosift.core.files import PathLike, read_bytes
from phenosift.core.parameters.messages import set_options
from phenosift.core.text_normalization import format_cell
from phenosift.v1.models_pb2 import ImportModelRequest
from phenosift.v1.patterns_pb2 import DiscoverRequest, EnumeratePatternsRequest
from phenosift.v1.selection_pb2 import SelectRequest


def connect(
    workspace: PathLike | None = None,
    *,
    server: str | None = None,
    selection: str | None = None,
    patterns: str | None = None,
    token: str | None = None,
    tls_ca: PathLike | None = None,
    tls_certificate: PathLike | None = None,
    tls_key: PathLike | None = None,
    threads: int = 0,
    timeout: float = 600,
    patience: float | None = None,
    progress: bool | None = None,
) -> "Lab":
    """Start both services in this process, or connect to running ones.

    Args:
        workspace: Without an address, the directory that stores runs and models. By default they are
            deleted when the connection is closed.
        server: The address of a process that runs both services.
        selection: The address of the selection service.
        patterns: The address of the patterns service.
        token: A bearer token. Defaults to PHENOSIFT_TOKEN.
        tls_ca: The certificate of a private certificate authority. Defaults to PHENOSIFT_TLS_CA.
        tls_certificate: A client certificate for mutual TLS. Defaults to PHENOSIFT_TLS_CERTIFICATE.
        tls_key: The client certificate's private key. Defaults to PHENOSIFT_TLS_KEY.
        threads: Without an address, the maximum number of cores to use; 0 is all.
        timeout: The deadline of each call, in seconds.
        patience: The retry timeout while a service is unavailable, in seconds. Defaults to 120, or to 3
            until the service has first answered.
        progress: Whether to show progress bars. By default, only in a terminal or a notebook.

    Returns:
        The open connection. Close it, or use it as a context manager.

    Raises:
        InvalidInput: `workspace` is an address, or is given together with one.
    """
    embedded.require_not_forked()
    if isinstance(workspace, str) and re.fullmatch(r"\w+://.*|[^/]*:\d+", workspace):
        raise InvalidInput(f"{workspace!r} looks like an address. Write connect(server=...).", "BAD_SETTING")
    addresses = {"selection": selection or server, "patterns": patterns or server}
    with ExitStack() as resources:
        if not any(addresses.values()):
            local_address = resources.enter_context(embedded.run_services(workspace, threads))
            addresses, credentials = dict.fromkeys(addresses, local_address), Credentials()
        elif workspace is not None:
            raise InvalidInput("Give a workspace or addresses, not both.", "BAD_SETTING")
        else:
            credentials = Credentials(
                token or os.environ.get("PHENOSIFT_TOKEN"),
                _resolve_path(tls_ca, "PHENOSIFT_TLS_CA"),
                _resolve_path(tls_certificate, "PHENOSIFT_TLS_CERTIFICATE"),
                _resolve_path(tls_key, "PHENOSIFT_TLS_KEY"),
            )
        channels = {}
        for address in filter(None, set(addresses.values())):
            channels[address] = Channel(address, credentials, timeout, patience)
            resources.callback(channels[address].close)
        by_service = {service: channels[address] for service, address in addresses.items() if address}
        return Lab(Connection(by_service, progress), resources.pop_all())


def _resolve_path(path: PathLike | None, variable_name: str) -> Path | None:
    path = path or os.environ.get(variable_name)
    return Path(path) if path else None


class Lab(Records):
    """A connection to the services. Safe to use from several threads; close it, or use `with`."""

    def __init__(self, connection: Connection, resources: ExitStack) -> None:
        super().__init__(connection)
        self._resources = resources

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the channels, and stop any services that run in this process."""
        self._resources.close()

    def select(self, data: Data, label: Annotation, **arguments: Any) -> Signature:
        """Find a signature and wait for it. Takes the arguments of `submit_select`."""
        return self.submit_select(data, label, **arguments).result()

    def discover(self, data: Data, label: Annotation, **arguments: Any) -> Catalog:
        """Find a catalog of patterns and wait for it. Takes the arguments of `submit_discover`."""
        return self.submit_discover(data, label, **arguments).result()

    def submit_select(
        self,
        data: Data,
        label: Annotation,
        *,
        case: object = None,
        control: object = None,
        groups: Annotation = None,
        batch: Annotation = None,
        preset: str | None = None,
        request_id: str | None = None,
        **parameters: Any,
    ) -> Run[Signature]:
        """Start finding a signature.

        Args:
            data: Samples × genes.
            label: Each sample's class: a column of the sample annotations, a Series or dict by sample id,
                or a list in row order.
            case: The class to detect, a list of classes, or None for every class.
            control: A class or a list of classes. By default, every other labelled sample.
            groups: Each sample's subject, given like `label`. By default it is taken from columns with names
                such as "subject" or "patient_id". False ignores those columns.
            batch: Each sample's technical batch, given like `label`. By default it is taken from columns with
                names such as "batch" or "plate". False ignores those columns.
            preset: "default", or "paper" for the method as published.
            request_id: An idempotency key: a retry with the same key returns the same run.
            **parameters: Overrides of the preset, such as `seed` or `validate`; see docs/parameters.md.

        Returns:
            The submitted run.

        Raises:
            InvalidInput: The data, labels or parameters are invalid.
        """
        matrix, design = build_design(data, label, case, control, groups, batch)
        request = SelectRequest(design=design, preset=format_cell(preset), request_id=format_cell(request_id))
        set_options(request, parameters)
        return Run(self._connection, submit_run(self._connection, request, matrix))

    def submit_discover(
        self,
        data: Data,
        label: Annotation,
        *,
        case: object = None,
        control: object = None,
        signature: Signature | str | None = None,
        groups: Annotation = None,
        batch: Annotation = None,
        preset: str | None = None,
        request_id: str | None = None,
        **parameters: Any,
    ) -> Run[Catalog]:
        """Start finding a catalog. The other arguments and the errors are those of `submit_select`.

        Args:
            signature: A signature or its name. Only its genes are searched, and validation repeats the gene
                selection in each fold.

        Returns:
            The submitted run.
        """
        matrix, design = build_design(data, label, case, control, groups, batch)
        request = DiscoverRequest(
            design=design,
            preset=format_cell(preset),
            request_id=format_cell(request_id),
            signature=signature.name if isinstance(signature, Model) else signature or "",
        )
        set_options(request, parameters)
        source_dataset = signature.record.specification.dataset if isinstance(signature, Model) else ""
        return Run(self._connection, submit_run(self._connection, request, matrix, source_dataset))

    def enumerate_patterns(self, data: Data, **parameters: Any) -> pa.Table:
        """List every maximal pattern of the values, without preprocessing.

        Args:
            data: Samples × genes.
            **parameters: `delta`, `min_samples`, `min_genes` and `budget`.

        Returns:
            A table with the list columns `samples` and `genes`. If the budget is exhausted, a warning is
            issued and the schema's metadata has `truncated` set to "true".

        Raises:
            LimitExceeded: The table is too large to hold; use `stream_patterns`.
        """
        with self.stream_patterns(data, **parameters) as stream:
            return stream.read_all()

    def stream_patterns(self, data: Data, **parameters: Any) -> PatternStream:
        """Stream the result of `enumerate_patterns`, which takes the same arguments, in bounded memory.

        Returns:
            An iterable of record batches. Use it as a context manager.
        """
        samples = self._connection.encode_samples("patterns", Cohort(data).matrix)
        request = EnumeratePatternsRequest(samples=samples)
        set_options(request, parameters)
        channel = self._connection.get_channel("patterns")
        # The search is bounded by its budget, and the consumer applies backpressure, so the deadline is one day.
        return channel.retry(
            lambda: PatternStream(channel.stream(channel.patterns.EnumeratePatterns, request, 86_400))
        )

    def load(self, source: PathLike | bytes | Model) -> Signature | Catalog:
        """Import a model into the service for its kind.

        Args:
            source: The path of a model file, its bytes, or a model from another connection.

        Returns:
            The model, bound to this connection.

        Raises:
            InvalidInput: `source` is not a valid model file.
        """
        if isinstance(source, Model):
            file = source.file
        else:
            file = modelfile.unpack(source if isinstance(source, bytes) else read_bytes(source))
        channel = self._connection.get_channel(file.model.name)
        record = channel.upload(
            channel.models.ImportModel,
            lambda: (ImportModelRequest(data=data) for data in streams.split_chunks(file.data)),
        )
        return Model.from_message(self._connection, record, file)
