"""Every other feature through each interface, on a small and a large cohort. The CLI's times include its start."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import phenosift
from benchmarks.speed.timing import Row, time_call
from phenosift.client.inputs import Cohort
from phenosift.core.parameters import SelectionParameters
from phenosift.v1 import models_pb2, runs_pb2, scoring_pb2
from phenosift.v1.patterns_pb2 import DiscoverRequest
from phenosift.v1.selection_pb2 import SelectRequest
from tests.servers import ServerProcess, run_cli

SHAPES = [(40, 2000), (300, 20_000)]
Invocations = tuple[Callable[[], object] | None, ...]  # through the SDK, raw gRPC and the CLI


def measure(data: Path) -> Iterator[Row]:
    for samples, genes in SHAPES:
        with (
            tempfile.TemporaryDirectory() as directory,
            ServerProcess(directory) as server,
            phenosift.connect(server=server.address) as lab,
        ):
            cohort = phenosift.simulate(samples, genes, seed=7)
            bench = _FeatureBenchmark(Path(directory), server.address, lab, cohort)
            for feature, (sdk, *others) in bench.iterate_features():
                sdk()
                grpc_time, cli_time = (
                    f"{time_call(call, 2, 1)[0]:.3f} s" if call else "none" for call in others
                )
                operation = f"Features through the SDK, {samples} × {genes:,}"
                note = f"gRPC {grpc_time}; CLI {cli_time}"
                yield Row(operation, feature, time_call(sdk, 3, 1)[0], note=note)


class _FeatureBenchmark:
    def __init__(self, directory: Path, address: str, lab: phenosift.Lab, data: phenosift.Dataset) -> None:
        self.directory, self.address, self.lab, self.data = directory, address, lab, data
        self.stubs = lab._connection.get_channel("selection")  # only its generated stubs are used
        self.matrix = directory / "matrix.parquet"
        data.expression.T.to_parquet(self.matrix)
        data.samples.to_csv(directory / "sheet.csv")
        self.sheet = ["--samples", directory / "sheet.csv", "--label", "outcome"]

    def iterate_features(self) -> Iterator[tuple[str, Invocations]]:
        yield "select, validated", self.build_fit_calls("select")
        yield "discover, validated", self.build_fit_calls("discover")
        for method in ("select", "discover"):
            yield f"{method}, paper preset", self.build_fit_calls(method, preset="paper", validate=False)
        for field, declaration in SelectionParameters.get_declarations():
            for choice in declaration.choices if field.name in ("test", "classifier") else ():
                yield (
                    f"select, {choice}",
                    self.build_fit_calls("select", validate=False, **{field.name: choice}),
                )
        for kind, train in (("signature", self.lab.select), ("catalog", self.lab.discover)):
            model = train(self.data, "outcome", case="relapse", permutations=19)
            for feature, invocations in self.iterate_model_features(model):
                yield f"{feature}, {kind}", invocations

    def build_fit_calls(
        self, method: str, preset: str = "default", validate: bool = True, **selection: str
    ) -> Invocations:
        service = "selection" if method == "select" else "patterns"
        fields = {
            "dataset": self.lab._connection.ensure_dataset(service, Cohort(self.data).matrix),
            "design": {"labels": self.data.samples["outcome"].to_dict(), "cases": ["relapse"]},
            "preset": preset,
            "validation": {"validate": validate},
        }

        def call_grpc() -> None:
            if method == "select":
                run = self.stubs.selection.Select(SelectRequest(**fields, selection=selection))
            else:
                run = self.stubs.patterns.Discover(DiscoverRequest(**fields))
            *_, run = self.stubs.runs.WatchRun(runs_pb2.WatchRunRequest(name=run.name))
            assert run.state == runs_pb2.RUN_STATE_SUCCEEDED

        keywords = {"case": "relapse", "preset": preset, **selection}
        flags = [f"--{name}={value}" for name, value in keywords.items()]
        flags += ([] if validate else ["--no-validate"]) + ["--out", self.directory / "out"]
        sdk = partial(getattr(self.lab, method), self.data, "outcome", validate=validate, **keywords)
        return sdk, call_grpc, self.build_command(method, self.matrix, *self.sheet, *flags)

    def iterate_model_features(self, model: phenosift.Model) -> Iterator[tuple[str, Invocations]]:
        data, scoring, out = self.data, self.stubs.scoring, self.directory / "report"
        batch_request = {"model": model.name, "samples": {"arrow": b"".join(Cohort(data).matrix.encode())}}
        first_sample = Cohort(data.expression.iloc[0]).matrix
        single_request = {"model": model.name, "samples": {"arrow": b"".join(first_sample.encode())}}
        labels = data.samples["outcome"].to_dict()
        yield "classify all", (
            partial(model.classify, data),
            partial(scoring.Classify, scoring_pb2.ClassifyRequest(**batch_request)),
            self.build_command("classify", model.name, self.matrix),
        )  # fmt: skip
        yield "classify one", (
            partial(model.classify, data.expression.iloc[0]),
            partial(scoring.Classify, scoring_pb2.ClassifyRequest(**single_request)),
            None,
        )  # fmt: skip
        yield "explain", (
            partial(model.explain, data, "P001"),
            partial(scoring.Explain, scoring_pb2.ExplainRequest(**single_request, sample="P001")),
            self.build_command("explain", model.name, self.matrix, "--sample", "P001"),
        )  # fmt: skip
        yield "evaluate", (
            partial(model.evaluate, data, "outcome"),
            partial(scoring.Evaluate, scoring_pb2.EvaluateRequest(**batch_request, labels=labels)),
            self.build_command("evaluate", model.name, self.matrix, *self.sheet),
        )  # fmt: skip
        yield "fetch", (
            partial(self.lab.model, model.name),
            lambda: list(self.stubs.models.ExportModel(models_pb2.ExportModelRequest(name=model.name))),
            self.build_command("models", "show", model.name),
        )  # fmt: skip
        for format in ("tsv", "parquet", "xlsx"):
            yield f"export {format}", (partial(model.export, self.directory / format, format), None, None)
        report = partial(model.report, self.directory / "report.html")
        yield "report", (report, None, self.build_command("report", model.name, "--out", out))

    def build_command(self, *arguments: object) -> Callable[[], object]:
        return partial(run_cli, *arguments, "--server", self.address)
