"""The science alone, for notebooks: no server and no database, and the results in a folder."""

import json
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.parquet
from torch import Tensor

from knowlab.core.basics.errors import Conflict, Invalid, NotFound
from knowlab.core.basics.hashing import json_hash
from knowlab.core.basics.settings import Settings
from knowlab.core.datasets import read_file
from knowlab.core.jobs.folders import Folder, LocalReplies, LocalReporter, saved_series
from knowlab.core.jobs.registry import KINDS, read_resolved
from knowlab.core.jobs.reporter import Row, stage_json
from knowlab.core.jobs.resolving import resolve
from knowlab.core.jobs.running import RECORD, Inputs, run_job
from knowlab.core.kinds.train import preview as previews
from knowlab.core.kinds.train.checks import deep_faults
from knowlab.core.kinds.train.spec import TrainSpec
from knowlab.core.reports import build_report
from knowlab.core.reports.results import Item, Result
from knowlab.core.science.asking.matching import matches
from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.settings import Position
from knowlab.core.science.attribution.states.extraction import saved_states
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel
from knowlab.core.specs.base import RunSpec
from knowlab.core.specs.messages import validated
from knowlab.core.specs.overlays import Overlay, flattened, merged, nested
from knowlab.core.specs.submitted import SUBMITTED, RunOptions

__all__ = ["LocalRun", "Probe", "load_probe", "matches", "preview", "run"]
INPUTS = "inputs.json"


class LocalRun:
    """A run's folder, which `run` made or `knowlab download` filled. Reading computes nothing."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.spec, self.series = _spec_in(self.folder), saved_series(self.folder)
        self.summary = {name: points[max(points)] for name, points in self.series.items()}

    def examples(self, step: int | None = None) -> list[Row]:
        """The prompts behind a step's numbers, with the answers. Left out, the step is the last."""
        files = {int(f.stem.removeprefix("step-")): f for f in self.folder.glob("examples/step-*")}
        if not (file := files.get(max(files, default=0) if step is None else step)):
            raise NotFound(f"{self.folder} has examples at the steps {sorted(files)}")
        rows: list[Row] = pyarrow.parquet.read_table(file).to_pylist()
        return rows

    def states(
        self, position: Position = "ftg", step: int | None = None
    ) -> tuple[list[Row], Tensor]:
        """A probe run's examples, and in the same order their states: [example, layer, width]."""
        if "states" not in (rows := self.examples(step))[0]:
            raise NotFound(
                f"{self.folder} has no index of hidden states; a probe run in a new folder has one"
            )
        return rows, saved_states(Folder(self.folder), rows, position)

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
    datasets: dict[str, list[Row]] = {
        path: read_file(path, kind) for _, path, kind in resolved.datasets()
    }
    inputs = {path: json_hash(rows) for path, rows in datasets.items()}
    inputs |= {str(parent): _identity(parent) for parent in ancestors[:1]}
    if is_begun := Path(out, RECORD).exists():
        _require_same_run(Path(out), resolved, inputs)
    reporter = LocalReporter(out)
    if not is_begun:
        reporter.commit(stage_json(reporter, INPUTS, inputs))
    run_job(
        resolved,
        reporter,
        Inputs(Settings(), list(map(Folder, ancestors)), datasets, LocalReplies(Path(out))),
    )
    return LocalRun(out)


def preview(spec: Mapping[str, Any], documents: int = 3) -> previews.Preview:
    """A training run's first documents, and some of its questions."""
    resolved, _ = _resolved({"kind": "train", **spec})
    if not isinstance(resolved, TrainSpec):
        raise Invalid.at("/kind", "Only a train run has a corpus")
    return previews.preview(resolved, documents)


def load_probe(
    folder: Path | str, model: Path | str | None = None, *, transfer: bool = False
) -> tuple[Probe, LanguageModel]:
    """A probe from its `probes/step-N` folder, with its model: its own, or the one in `model`."""
    probe = Probe.load(folder).with_scores_from(Folder(Path(folder).absolute().parent.parent))
    source = probe.card.model
    if model is None and source.run:
        raise Invalid(f"This probe's model is {source.label}; give its checkpoint's folder")
    with TemporaryDirectory() as scratch:
        models = Models(Settings(), LocalReporter(scratch))
        tokenizer = models.other_tokenizer(source) if source.tokenizer or not model else None
        return probe, probe.open_model(model or models.folder(source), tokenizer, transfer=transfer)


def _resolved(spec: Mapping[str, Any]) -> tuple[RunSpec, list[Path]]:
    if spec.get("kind") not in KINDS:
        raise Invalid.at("/kind", f"Give one of {', '.join(KINDS)}")
    if options := set(spec) & set(RunOptions.model_fields):
        raise Invalid.at(
            f"/{min(options)}", "That is for the service; here, call `run` once for each run"
        )
    given = _validated(json.loads(json.dumps(spec, default=str)))  # Paths become text.
    folders = list(_lineage((given.get(KINDS[spec["kind"]].parent_field) or {}).get("run")))
    ancestors = list(map(_spec_in, folders))
    resolved = resolve(given, *ancestors[:1])
    if faults := list(deep_faults(resolved, ancestors)):
        raise Invalid.of(faults)
    return resolved, folders


def _lineage(folder: str | None) -> Iterator[Path]:
    """A downloaded run names its parent by id, and there the line ends."""
    while folder:
        parent = _spec_in(Path(folder)).parent
        yield Path(folder)
        folder = parent if parent and Path(parent, RECORD).exists() else None


def _validated(spec: Overlay) -> Overlay:
    """A model's `folder` may be a path here, which the service's schema would refuse."""
    root = Settings().model_folder
    paths = {
        key: str(Path(value).expanduser().absolute())
        for key, value in flattened(spec)
        if key.endswith(".folder") and isinstance(value, str)
        if Path(value).is_absolute() or not (root and (root / value).is_dir())
    }
    named = reduce(merged, (nested(key, "name") for key in paths), spec)
    given = validated(SUBMITTED[spec["kind"]], named).model_dump(exclude_unset=True)
    return reduce(merged, (nested(*item) for item in paths.items()), given)


def _identity(folder: Path) -> str:
    """Of a run's spec and inputs, so it changes if another run takes the folder."""
    inputs = folder / INPUTS
    spec = json.loads((folder / RECORD).read_bytes())["spec"]
    return json_hash([spec, inputs.read_text("utf-8") if inputs.exists() else None])


def _require_same_run(out: Path, spec: RunSpec, inputs: dict[str, str]) -> None:
    if _spec_in(out) != spec:
        raise Conflict(
            f"{out} has the results of another spec, which `LocalRun` reads; give another folder"
        )
    if (out / INPUTS).exists():
        recorded = json.loads((out / INPUTS).read_bytes())
        changed = [path for path in inputs if inputs[path] != recorded.get(path)]
    else:  # The first release kept no hashes.
        begun = (out / RECORD).stat().st_mtime
        changed = [path for _, path, _ in spec.datasets() if Path(path).stat().st_mtime > begun]
    if changed:
        raise Conflict(
            f"{changed[0]} has changed since {out} was made from it; give another folder"
        )


def _spec_in(folder: Path) -> RunSpec:
    if not (folder / RECORD).exists():
        raise Invalid(f"{folder} is not a run's folder: it has no {RECORD}")
    return read_resolved(json.loads((folder / RECORD).read_bytes())["spec"])
