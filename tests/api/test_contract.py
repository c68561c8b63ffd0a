"""Fields of the contract that the SDK leaves unused or hides, on a server far from UTC."""

import socket
from datetime import UTC, datetime, timedelta
from functools import partial

import grpc
import pytest

import phenosift
from phenosift.client import records
from phenosift.client.inputs import Cohort
from phenosift.v1 import datasets_pb2, models_pb2, runs_pb2, scoring_pb2, selection_pb2
from tests.servers import ServerProcess, raises_reason

pytestmark = pytest.mark.slow

PARAMETERS = {"label": "outcome", "case": "relapse", "repeats": 1, "permutations": 19}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with (
        ServerProcess(tmp_path_factory.mktemp("contract"), environment={"TZ": "Asia/Tokyo"}) as server,
        phenosift.connect(server=server.address) as lab,
    ):
        yield lab


@pytest.fixture(scope="module")
def stubs(lab):
    return lab._connection.get_channel("selection")


@pytest.fixture(scope="module")
def models(lab, data):
    """Two signatures, each with its own dataset, run, alias and scoring."""
    signatures = [lab.select(item, **PARAMETERS) for item in (data, phenosift.simulate(40, 200, seed=1))]
    for alias, model in zip(("first", "second"), signatures, strict=True):
        lab.set_alias(alias, model)
        model.classify(data.expression.iloc[0])
    return signatures


@pytest.mark.parametrize(
    ("service", "module", "collection", "time_field"),
    [
        ("datasets", datasets_pb2, "Datasets", "create_time"),
        ("runs", runs_pb2, "Runs", "create_time"),
        ("runs", runs_pb2, "Runs", "end_time"),
        ("models", models_pb2, "Models", "create_time"),
        ("models", models_pb2, "Aliases", "update_time"),
        ("scoring", scoring_pb2, "Scorings", "create_time"),
    ],
)
def test_listing_is_paged_newest_first_in_utc(stubs, models, service, module, collection, time_field):
    method, request = (
        getattr(getattr(stubs, service), f"List{collection}"),
        getattr(module, f"List{collection}Request"),
    )
    all_items = list(getattr(method(request(parent="selection")), collection.lower()))
    assert (
        len(getattr(method(request(parent="selection", page_size=1)), collection.lower()))
        == 1
        < len(all_items)
    )
    assert (
        list(stubs.iterate_pages(method, request(parent="selection", page_size=1), collection.lower()))
        == all_items
    )
    assert all_items[0] not in getattr(method(request(parent="patterns")), collection.lower())
    ages = [datetime.now(UTC) - getattr(item, time_field).ToDatetime(UTC) for item in all_items]
    assert timedelta(0) < ages[0] < ages[-1] < timedelta(hours=1)
    with raises_reason("WRONG_SERVICE"):
        stubs.call(method, request())


def test_run_records_its_specification_and_dataset(lab, stubs, data):
    run = lab.submit_select(
        data, "outcome", case="relapse", preset="paper", validate=False, request_id="mine"
    )
    findings, record = run.result().record.findings, run.record
    specification = record.specification
    assert (record.request_id, specification.label, specification.preset) == ("mine", "outcome", "paper")
    assert specification.validation.leave_one_out and not specification.validation.validate
    assert specification.versions["phenosift"] == phenosift.__version__
    dataset = stubs.datasets.GetDataset(datasets_pb2.GetDatasetRequest(name=specification.dataset))
    assert (
        (dataset.sample_count, dataset.gene_count)
        == (findings.sample_count, findings.gene_count)
        == (40, 200)
    )
    assert dataset.size_bytes == len(b"".join(Cohort(data).matrix.encode()))


def test_design_is_stored_in_samples_table(lab, data):
    samples = data.samples.assign(
        outcome=["other"] * 4 + list(data.samples["outcome"][4:]),
        subject=[f"S{row}" for row in range(40)],
        site=["north", "south"] * 20,
    )
    columns = {"groups": samples["subject"], "batch": samples["site"]}
    model = lab.select(
        data, samples["outcome"], case="relapse", control="remission", validate=False, **columns
    )
    assert model.contrasts[0].control_count == sum(samples["outcome"] == "remission")
    stored = model.table("samples").set_index("sample").loc[samples.index[4:]]
    assert list(stored["group"]) == list(samples["subject"][4:])
    assert list(stored["batch"]) == list(samples["site"][4:])


def is_nested(field):
    message_type = field.message_type
    return (
        message_type
        and message_type.file.package == "phenosift.v1"
        and not message_type.GetOptions().map_entry
    )


def list_set_fields(message):
    for field, value in message.ListFields():
        yield field
        if is_nested(field):
            for item in value if field.is_repeated else [value]:
                yield from list_set_fields(item)


def list_declared_fields(descriptor):
    for field in descriptor.fields:
        yield field
        if is_nested(field):
            yield from list_declared_fields(field.message_type)


def test_every_model_and_response_field_is_set_by_some_run(lab, stubs, data, models):
    on_signature = lab.discover(data, **PARAMETERS, signature=models[0])
    assert on_signature.record.specification.signature_preprocessing == (
        models[0].record.specification.preprocessing
    )
    assert not on_signature.validation.stability.empty
    all_models = [
        models[0],
        on_signature,
        lab.discover(data, "outcome", case="relapse", preset="paper", max_p=0.1, validate=False),
        lab.discover(data, "outcome", case="relapse", search_budget=1, preset="paper", validate=False),
        lab.select(data, "outcome", case="relapse", preset="paper", validate=False),
        lab.select(data, ["a", "b", "c", "d"] * 10, validate=False),
        lab.select(
            data, "outcome", case="relapse", reference_genes=list(data.genes.index[-2:]), validate=False
        ),
        lab.select(data.expression[models[0].gene_ids], data.samples["outcome"], case="relapse"),
    ]
    frame = data.expression.copy()
    frame.iloc[1] = frame.iloc[1].mask(frame.columns.isin(models[0].gene_ids))
    frame.iloc[2, frame.columns.get_loc(models[0].gene_ids[0])] = None
    samples, labels = {"arrow": b"".join(Cohort(frame).matrix.encode())}, data.samples["outcome"].to_dict()
    responses = [model.record for model in all_models]
    for model in all_models:
        request_fields = {"model": model.name, "samples": samples}
        responses.append(stubs.scoring.Classify(scoring_pb2.ClassifyRequest(**request_fields)))
        if model in all_models[:2]:
            responses.append(
                stubs.scoring.Explain(scoring_pb2.ExplainRequest(**request_fields, sample="P001"))
            )
            responses.append(
                stubs.scoring.Evaluate(scoring_pb2.EvaluateRequest(**request_fields, labels=labels))
            )
    expected_fields = {field for response in responses for field in list_declared_fields(response.DESCRIPTOR)}
    expected_fields -= {field for field in expected_fields if field.file.name.endswith("parameters.proto")}
    set_fields = {field for response in responses for field in list_set_fields(response)}
    assert [field.full_name for field in expected_fields - set_fields] == []


def test_revert_alias_is_idempotent(lab, stubs, models):
    for model in (*models, models[0]):
        lab.set_alias("moved", model)
    request = models_pb2.RevertAliasRequest(name="moved", from_model=models[0].name)
    alias = stubs.models.RevertAlias(request)
    assert (alias.model, alias.caller) == (models[1].name, "anonymous")
    with raises_reason("ALIAS_MOVED"):
        stubs.call(stubs.models.RevertAlias, request)


def test_scorings_are_listed_and_deleted_by_sample_and_time(lab, stubs, monkeypatch):
    old_records = [
        {"create_time": datetime(2001, 1, day), "request_id": str(day), "call": {"sample": sample}}
        for day in (1, 2, 3)
        for sample in ("ann", "bob")
    ]
    for service, scorings in (("selection", old_records[:3]), ("patterns", old_records[3:])):
        stubs.scoring.RecordScorings(scoring_pb2.RecordScoringsRequest(parent=service, scorings=scorings))
    list_old_scorings = partial(lab.scorings, before="2002-01-01")
    assert list(list_old_scorings("ann", since="2001-01-02")["time"].dt.day) == [3, 2]
    assert len(lab.scorings(before="2001-01-02T09:00+09:00")) == 2
    with monkeypatch.context() as patch:
        patch.setattr(records, "_MAX_SCORINGS", 5)
        assert len(list_old_scorings("bob")) == 3
        with raises_reason("TOO_MANY_RECORDS"):
            list_old_scorings()
    for arguments in (
        {},
        {"since": "2001-01-01"},
        {"sample": " "},
        {"before": "1/2/2001"},
        {"before": "0001-01-01"},
    ):
        with pytest.raises(phenosift.InvalidInput):
            lab.delete_scorings(**arguments)
    assert sum(lab.delete_scorings("ann").values()) == 3
    assert (
        sum(lab.delete_scorings(since=datetime(2001, 1, 2), before=datetime(2001, 1, 3).date()).values()) == 1
    )
    assert [(row.sample, row.time.day) for row in list_old_scorings().itertuples()] == [
        ("bob", 3),
        ("bob", 1),
    ]


def test_deleted_scoring_is_absent_from_later_backups(lab, data, models, tmp_path):
    def backup_contains_sample(name):
        return b"withdrawn" in (lab.backup(tmp_path / name) / "selection/selection.duckdb").read_bytes()

    sample = data.expression.iloc[0].rename("withdrawn")
    models[0].classify(sample)
    assert backup_contains_sample("before")
    models[0].classify(sample)  # this one is still in the journal
    assert lab.delete_scorings("withdrawn") == {"selection": 2, "patterns": 0}
    assert not backup_contains_sample("after")


def test_loopback_address_bypasses_proxy(stubs, monkeypatch):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "elsewhere.invalid")
        with phenosift.connect(server=stubs.address, patience=0) as direct:
            assert "name" in direct.runs()


def test_long_error_message_fits_default_trailer_limit(stubs, models):
    design = runs_pb2.Design(labels={f"{'界' * 80}{i}": "a" for i in range(20)}, label="界" * 5000)
    request = selection_pb2.SelectRequest(dataset=models[0].record.specification.dataset, design=design)
    for _ in range(10):  # above its soft limit, gRPC rejects a random fraction of calls
        with pytest.raises(grpc.RpcError) as caught:
            stubs.selection.Select(request)
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert caught.value.details().count("界") > 500
