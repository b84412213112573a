"""The science alone, for notebooks: no server and no database, and the results in a folder."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from core.attribution.probe import Probe
from core.biographies import preview as previews
from core.datasets import read_file
from core.errors import Conflict, Invalid
from core.jobs import RECORD, Inputs, run_job
from core.local import Folder, LocalReplies, LocalReporter
from core.models.hub import download
from core.models.loading import LanguageModel
from core.reporting import Row
from core.reports import build_report
from core.reports.results import Item, Result
from core.settings import Settings
from core.specs.base import RunSpec
from core.specs.checks import deep_faults
from core.specs.kinds import KINDS, read_resolved
from core.specs.messages import validated
from core.specs.resolving import resolve
from core.specs.submitted import SUBMITTED, RunOptions
from core.specs.train import TrainSpec

__all__ = ["LocalRun", "Probe", "load_probe", "preview", "run"]


class LocalRun:
    """A finished run's folder."""

    def __init__(self, spec: RunSpec, reporter: LocalReporter) -> None:
        self.spec, self.folder = spec, reporter.saved.root
        self.series, self.summary = reporter.series, reporter.summary

    def report(self) -> dict[str, Item]:
        """By name, each table's `rows`, and for a figure its `chart`, which a notebook draws."""
        series = {
            name: {"steps": sorted(own), "values": [own[step] for step in sorted(own)]}
            for name, own in self.series.items()
        }
        result = Result(
            "",
            self.folder.name,
            {},
            "succeeded",
            self.spec.model_dump(),
            None,
            series,
            Folder(self.folder),
        )
        return {item.name: item for item in build_report([result])}


def run(spec: Mapping[str, Any], out: Path | str) -> LocalRun:
    """Do one run, here and now. Called again after an interruption, it goes on.

    Where the service takes a run's or a dataset's id, give the run's folder or the dataset's file.
    """
    resolved, ancestors = _resolved(spec)
    if Path(out, RECORD).exists() and _spec_in(Path(out)) != resolved:
        raise Conflict(f"{out} has the results of another spec; give another folder")
    datasets: dict[str, list[Row]] = {
        path: read_file(path, kind)  # type: ignore[arg-type]
        for _, path, kind in resolved.datasets()
    }
    reporter = LocalReporter(out)
    run_job(
        resolved,
        reporter,
        Inputs(Settings(), list(map(Folder, ancestors)), datasets, LocalReplies(Path(out))),
    )
    return LocalRun(resolved, reporter)


def preview(spec: Mapping[str, Any], documents: int = 3) -> previews.Preview:
    """A training run's first documents, and some of its questions."""
    resolved, _ = _resolved({"kind": "train", **spec})
    if not isinstance(resolved, TrainSpec):
        raise Invalid.at("/kind", "Only a train run has a corpus")
    return previews.preview(resolved, documents)


def load_probe(
    folder: Path | str, model: Path | str | None = None, *, transfer: bool = False
) -> tuple[Probe, LanguageModel]:
    """A probe from its `probes/step-N` folder, with its model: from the hub, or from `model`."""
    probe = Probe.load(folder)
    source = probe.card.model
    if model is None and not source.hub:
        raise Invalid(
            f"This probe's model is {source.label}, which is not on the hub; give its folder"
        )
    return probe, probe.open_model(
        model or download(str(source.hub), source.revision), transfer=transfer
    )


def _resolved(spec: Mapping[str, Any]) -> tuple[RunSpec, list[Path]]:
    if spec.get("kind") not in KINDS:
        raise Invalid.at("/kind", f"Give one of {', '.join(KINDS)}")
    if options := set(spec) & set(RunOptions.model_fields):
        raise Invalid.at(
            f"/{min(options)}", "That is for the service; here, call `run` once for each run"
        )
    plain = json.loads(json.dumps(spec, default=str))  # Paths become text.
    given = validated(SUBMITTED[spec["kind"]], plain).model_dump(exclude_unset=True)
    folders = list(_lineage((given.get(KINDS[spec["kind"]].parent_field) or {}).get("run")))
    ancestors = list(map(_spec_in, folders))
    resolved = resolve(given, *ancestors[:1])
    if faults := list(deep_faults(resolved, ancestors)):
        raise Invalid.of(faults)
    return resolved, folders


def _lineage(folder: str | None) -> Iterator[Path]:
    """A downloaded run names its parent by id, and there the line ends."""
    if folder and not Path(folder, RECORD).exists():
        raise Invalid(f"{folder} is not a run's folder: it has no {RECORD}")
    while folder and Path(folder, RECORD).exists():
        yield Path(folder)
        folder = _spec_in(Path(folder)).parent


def _spec_in(folder: Path) -> RunSpec:
    return read_resolved(json.loads((folder / RECORD).read_bytes())["spec"])
