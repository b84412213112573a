"""Attribution over training: a probe for each checkpoint, and each probe on every checkpoint."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.reporter import Files, Reporter, Row, stage_table
from knowlab.core.kinds.probe.spec import ProbeSpec
from knowlab.core.science.arbitration.scenarios import METRICS, Evaluator
from knowlab.core.science.asking.matching import Matcher
from knowlab.core.science.attribution.evidence.conflicts import probe_conflicts
from knowlab.core.science.attribution.evidence.confounds import check_confounds
from knowlab.core.science.attribution.evidence.findings import (
    Answered,
    Findings,
    recorded,
    require_a_probe,
)
from knowlab.core.science.attribution.evidence.study import Study
from knowlab.core.science.attribution.probes import probe as probe_files
from knowlab.core.science.attribution.probes.probe import Probe
from knowlab.core.science.attribution.probes.splits import is_held_out, score, split_by, title_ranks
from knowlab.core.science.attribution.prompts.from_biographies import Context, ask, matched
from knowlab.core.science.attribution.prompts.labelled import Drops
from knowlab.core.science.attribution.states.encoders import Embedder
from knowlab.core.science.attribution.states.target import Target
from knowlab.core.science.biographies.pieces import Ids
from knowlab.core.science.biographies.questions import QuestionSampler
from knowlab.core.science.biographies.world import World
from knowlab.core.science.models.devices import best_device
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel, weights_hash
from knowlab.core.science.training import checkpoints


def probe_checkpoints(spec: ProbeSpec, reporter: Reporter, run: Files, settings: Settings) -> None:
    steps = checkpoints.chosen_steps(run, spec.checkpoints)
    embedder = Embedder(Models(settings, reporter).folder(spec.encoder)) if spec.encoder else None
    series = _Series(spec, reporter, run, checkpoints.read_card(run, steps[0]), embedder)
    for step in steps:
        if reporter.saved.paths(probe_files.path_of(step)):
            continue
        with recorded(step, reporter, may_be_gap=len(steps) > 1) as findings:
            series.study(findings)
    require_a_probe(
        reporter, "checkpoint", "Probe a run that has both abilities, or raise biographies.entities"
    )
    if len(probed := probe_files.probed_steps(reporter.saved)) > 1:
        reporter.commit(
            *(
                stage_table(reporter, "probe_matrix", rows, step)
                for step, rows in series.matrix(probed)
            )
        )


class _Series:
    """Every checkpoint gets the same prompts and splits, and keeps those that it gets right."""

    def __init__(
        self,
        spec: ProbeSpec,
        reporter: Reporter,
        run: Files,
        card: checkpoints.Card,
        embedder: Embedder | None,
    ) -> None:
        assert spec.biographies
        self._spec, self._reporter, self._run, self._embedder = spec, reporter, run, embedder
        world = self._world = World(card.corpus)
        sampler = QuestionSampler(world, card.scenarios, card.post_trained_entities)
        self._evaluator = Evaluator(sampler, best_device())
        size = spec.biographies.entities
        trained, unknown = (
            sampler.sample(group, "probed", size) for group in (world.trained, world.unknown)
        )
        self._asked = [
            *ask(world, trained, "absent", spec.seed),
            *ask(world, unknown, "present", spec.seed),
        ]
        self._prompts = [each.prompt for each in self._asked]
        self._ranks = title_ranks(self._prompts, spec.seed, 0)
        crossed: list[tuple[Ids, Context]] = [
            (trained, "present"),
            (trained, "decoy"),
            (unknown, "absent"),
            (unknown, "decoy"),
        ]
        self._crossed = self._prompts + [
            each.prompt
            for group, context in crossed
            for each in ask(world, group, context, spec.seed)
        ]
        conflicts = ask(
            world, sampler.sample(world.trained, "probed", 5 * size), "conflict", spec.seed
        )
        self._conflicts = [
            each for each in conflicts if is_held_out(self._ranks, each.prompt.title)
        ]
        self._matcher = Matcher(
            map(world.pieces.text, world.pieces.values[world.pieces.value_offsets[1] :])
        )

    def study(self, findings: Findings) -> None:
        target = self._target(findings.step)
        abilities = self._evaluator.metrics(self._evaluator.score(target.model.network))
        findings.metrics |= {name: abilities[name] for name in METRICS.values()}
        drops = Drops()
        study = Study(
            self._spec, target, self._answered(target, drops), findings, ranked=self._prompts
        )
        study.describe(drops, "construction, from the biographies")
        probe = study.train(self._spec.model, self._embedder)
        check_confounds(target, probe, self._crossed, self._ranks, findings)
        probe_conflicts(target, probe, self._world, self._conflicts, findings)

    def matrix(self, steps: list[int]) -> Iterator[tuple[int, list[Row]]]:
        probes = {}
        for step in steps:
            with self._reporter.saved.open(probe_files.path_of(step)) as folder:
                probes[step] = Probe.load(folder)
        for step in steps:
            answered = self._answered(self._target(step), Drops())
            prompts = answered.kept_prompts
            test = split_by(self._ranks, prompts).test
            with answered.extraction.states("ftg") as states:
                predictions = {
                    other: probe.read(states[answered.kept[test]]) > 0.5
                    for other, probe in probes.items()
                }
            yield (
                step,
                [
                    {"probe_step": other, **score(prompts, [(test, predicted)])._asdict()}
                    for other, predicted in predictions.items()
                ],
            )

    def _target(self, step: int) -> Target:
        # A value and its full stop, and no more: a later sentence might hit on the answer.
        new_tokens = int(self._world.vocabulary.value_lengths(np.maximum).max()) + 1
        with checkpoints.model_folder(self._run, step) as folder:
            model, weights = LanguageModel.load(folder, self._spec.precision), weights_hash(folder)
        return Target(model, weights, self._reporter, new_tokens, self._matcher, ends_at=".")

    def _answered(self, target: Target, drops: Drops) -> Answered:
        answered = Answered.by(target, self._prompts)
        kept = matched(self._asked, answered.kept, self._spec.seed)
        drops.add(
            "answers", "the model did not give the value", len(self._prompts) - len(answered.kept)
        )
        drops.add(
            "matching",
            "no prompt of the other source has this attribute and length",
            len(answered.kept) - len(kept),
        )
        return replace(answered, kept=kept)
