"""What a report counts, leaves out and shows. The tests play the jobs' part."""

import json

import pytest
from sqlalchemy import update

from knowlab import KnowlabError, science
from knowlab.core.basics.intervals import FRACTION, replicate_interval
from knowlab.core.jobs.outputs import Table
from knowlab.core.store.tables import Run
from tests.support import experiment, train

TWO_SEEDS = {"sweep": {"seed": [0, 1]}}
PUBLISHED = {"kind": "pythia_eval", "model": {"hub": "a/b"}}


class Study:
    def __init__(self, service, *runs):
        submitted = service.client.submit(experiment(*runs))
        self.service, self.ids = service, [run["id"] for run in submitted["runs"]]
        self._path = f"/v1/experiments/{submitted['id']}/report"

    def play(self, metrics, tables=None, state="succeeded"):
        """Do the next run, from its metrics and its tables by step."""
        lease = self.service.claim()
        job = self.service.reporter(lease)
        for step, values in metrics.items():
            job.metrics(step, values)
        job.commit(
            *(
                Table(name, dict, name).stage(job, rows, step)
                for name, by_step in (tables or {}).items()
                for step, rows in by_step.items()
            )
        )
        job.flush()
        if state == "cancelled":
            self.service.http.post(f"/v1/runs/{lease.run_id}/cancel").raise_for_status()
        if state != "running":
            self.service.finish(lease, state)

    def report(self):
        items = self.service.http.get(self._path).raise_for_status().json()["items"]
        return {item["name"]: item for item in items}

    def rows(self, name, **wanted):
        return [row for row in self.report()[name]["rows"] if wanted.items() <= row.items()]

    def file(self, name):
        return self.service.http.get(f"{self._path}/{name}").raise_for_status()


def on(parent, kind, name="last", **fields):
    source = (
        {"fork": {"run": parent, "step": 20}} if kind == "train" else {"model": {"run": parent}}
    )
    return {"kind": kind, "name": name, **source, **fields}


def scores(value, **others):
    """A published model's metrics, with their intervals and their ranges over the wordings."""
    values = {"acc_pku": value, "pref_pk": 0.25, "pref_ick": 0.5, "conflict/neither": 0.25}
    details = {"": 0, "/ci_low": -0.05, "/ci_high": 0.05, "/wording_min": -0.1, "/wording_max": 0.2}
    values |= {"pref_gap": 0.25} | others
    return {name + end: each + by for name, each in values.items() for end, by in details.items()}


def revisions(weights):
    rows = {step: [{"revision": f"step{step}", "weights": each}] for step, each in weights.items()}
    return {"revisions": rows}


@pytest.mark.parametrize("kind", ["checkpoint_eval", "post_train", "train"])
def test_runs_on_one_trained_model_are_one_replicate(embedded, kind):
    study = Study(embedded, train(name="base", **TWO_SEEDS), on("base", kind, **TWO_SEEDS))
    for value in (0, 0, 0.40, 0.60, 0.42, 0.62):
        study.play({40: {"acc_pku": value}})
    (row,) = study.rows("final", condition="last")
    assert (row["models"], row["runs"], row["value"]) == (2, 4, pytest.approx(0.51))
    assert (row["low"], row["high"]) == pytest.approx(replicate_interval([0.41, 0.61], FRACTION))


@pytest.mark.parametrize(("pretrainings", "models"), [([0], 3), ([0, 1], 2)])
def test_a_chains_replicates_are_its_first_models_that_differ(embedded, pretrainings, models):
    study = Study(
        embedded,
        train(name="base", sweep={"seed": pretrainings}),
        on("base", "post_train", "tuned", sweep={"seed": [0, 1, 2]}),
        on("tuned", "checkpoint_eval", **TWO_SEEDS),
    )
    for number in range(len(study.ids)):
        study.play({10: {"acc_pku": number / 100}})
    (row,) = study.rows("final", condition="last")
    assert (row["models"], row["runs"]) == (models, 6 * len(pretrainings))


def test_a_stored_sweep_that_repeats_its_seed_is_one_model(embedded):
    study = Study(embedded, train(sweep={"seed": [0, 1, 2]}))
    for _ in study.ids:
        study.play({40: {"acc_pku": 0.5}})
    first = embedded.run(study.ids[0])["spec"]
    with embedded.database.writing() as session:
        session.execute(update(Run).values(spec=first, variation={"seed": 0}))
    (row,) = study.rows("final")
    assert (row["models"], row["runs"], row["low"]) == (1, 3, None)


def test_seeds_on_an_earlier_run_or_a_published_model_keep_the_interval_over_questions(embedded):
    earlier = Study(embedded, train())
    earlier.play({})
    for run in (on(earlier.ids[0], "checkpoint_eval"), PUBLISHED):
        study = Study(embedded, run | TWO_SEEDS)
        for value in (0.5, 0.502):
            study.play({0: scores(value)})
        (row,) = study.rows("final", metric="Acc_PKU")
        assert (row["models"], row["low"], row["high"]) == pytest.approx((1, 0.451, 0.551))


def test_a_line_says_where_it_loses_a_model_and_then_has_only_finished_ones(embedded):
    study = Study(embedded, train(name="base", sweep={"seed": [0, 1, 2]}))
    study.play({0: {"acc_pku": 0.1}, 20: {"acc_pku": 0.9}}, state="cancelled")
    study.play({0: {"acc_pku": 0.2}}, state="running")
    assert "models is 2 from step 0, 1 from step 20" in study.file("curves.svg").text
    study.play({step: {"acc_pku": 0.3} for step in (0, 20, 40)})
    assert [(row["value"], row["models"]) for row in study.rows("curves")] == [(0.3, 1)] * 3
    figure = study.file("curves.svg").text
    assert "(seed=0) is left out" in figure and "(seed=1) is left" in figure


def test_intervals_over_models_have_a_width_and_stay_within_zero_and_one(embedded):
    study = Study(embedded, train(sweep={"seed": [0, 1, 2]}))
    for value in (0, 0.01, 0.1):
        study.play({40: {"acc_pku": 1, "acc_icku": 1 - value, "pref_pk": 0, "pref_ick": value}})
    rows = {row["metric"]: row for row in study.rows("final")}
    assert all(0 <= row["low"] <= row["value"] <= row["high"] <= 1 for row in rows.values())
    # All three models missed all of 16 entities.
    assert rows["Pref_PK"]["high"] == pytest.approx(0.194, abs=0.001)
    assert rows["Acc_PKU"]["low"] == pytest.approx(0.806, abs=0.001)
    assert sum(rows[name]["value"] for name in ("Pref_PK", "Pref_ICK", "Neither")) == pytest.approx(
        1
    )


def test_a_lone_revision_has_its_intervals_wordings_and_skipped_rows(embedded):
    study = Study(embedded, PUBLISHED | {"revisions": "pythia_log"})
    tables = {
        "wordings": {0: [{"wording": "plain", "acc_pku": 0.5}]},
        "skipped": {0: [{"row": 3, "reason": "too long"}]},
    }
    study.play({0: scores(0.6)}, revisions({0: "a"}) | tables)
    assert list(study.report()) == ["models", "final", "revisions", "wordings", "skipped"]
    latex = study.file("final.tex").text
    assert "0.600 & 0.550 & 0.650 & 0.500 & 0.800" in latex
    assert "Neither & 0 & 0.250" in latex and r"Pref\_ICK - Pref\_PK & 0 & 0.250 & 0.200" in latex
    figure = study.file("models.svg").text
    assert figure.count('"rule mark"') == 4 and figure.count('"errorbar"') == 4


def test_a_stored_run_whose_answers_could_be_both_has_a_row_for_them(embedded):
    study = Study(embedded, PUBLISHED)
    shares = {"pref_pk": 0.4, "pref_ick": 0.9, "conflict/neither": 0.05, "conflict/both": 0.35}
    study.play({0: shares})
    assert [row["value"] for row in study.rows("final")] == [0.9, 0.4, 0.05, 0.35]


@pytest.mark.parametrize(
    ("weights", "kept"),
    [("aabcd", [0, 1, 2, 4, 8]), ("aabbc", [0, 1, 8]), ("aaabc", [4, 8]), ("abcdc", [0, 1, 4])],
)
def test_revisions_with_the_same_weights_are_off_the_curves_and_named(embedded, weights, kept):
    steps = [0, 1, 2, 4, 8]
    study = Study(embedded, PUBLISHED | {"revisions": "pythia_log"})
    study.play(
        {step: scores(0.5) for step in steps}, revisions(dict(zip(steps, weights, strict=True)))
    )
    compared = embedded.client.get("/comparison", run=study.ids)["curves"]["rows"]
    for rows in (study.rows("revision_curves"), study.rows("preference_gap"), compared):
        assert sorted({row["step"] for row in rows}) == kept
    assert [row["step"] for row in study.rows("revisions", left_out=False)] == kept
    assert ("final" in study.report()) == (8 in kept)
    figure = study.file("preference_gap.svg").text
    assert [step for step in steps if f"step{step}" not in figure] == kept


def test_twins_are_found_across_a_sweep_of_lone_revisions(embedded):
    study = Study(embedded, PUBLISHED | {"sweep": {"model.revision": ["step2", "step4", "step8"]}})
    for step, weights in ((2, "a"), (4, "b"), (8, "b")):
        study.play({step: scores(0.5)}, revisions({step: weights}))
    assert {row["step"] for row in study.rows("models") + study.rows("final")} == {2}


def test_a_probe_over_revisions_has_a_curve_with_its_intervals_and_no_twins(embedded):
    study = Study(embedded, {"kind": "probe", "model": {"hub": "a/b"}})
    weights = {500: "a", 1000: "b", 1500: "c", 2000: "c"}
    f1 = {"f1/ftg/layer_lr": 0.8, "f1/ftg/layer_lr/ci_low": 0.7, "f1/ftg/layer_lr/ci_high": 0.9}
    score = [{"probe": "ftg/layer_lr", "macro_f1": 0.8, "low": 0.7, "high": 0.9}]
    study.play(
        dict.fromkeys(weights, f1),
        revisions(weights) | {"probe_scores": dict.fromkeys(weights, score)},
    )
    found = [(row["step"], row["low"], row["high"]) for row in study.rows("over_training")]
    assert found == [(500, 0.7, 0.9), (1000, 0.7, 0.9)]
    assert [row["step"] for row in study.rows("probe_scores")] == [1000]
    figure = study.file("over_training.svg").text
    assert "step1500, step2000" in figure and "Acc_PKU" not in figure


def test_a_notebook_is_refused_in_the_services_words_and_shown_its_published_values(
    embedded, tmp_path
):
    for spec in (train(corpus={"noize": 0.1}), {"kind": "TRIAN"}, train(evaluation={"k": 0})):
        with pytest.raises(KnowlabError) as here:
            science.run(spec, tmp_path)
        with pytest.raises(KnowlabError) as there:
            embedded.client.submit(experiment(spec))
        assert str(there.value) == f"/runs/0{here.value}"

    study = Study(
        embedded, {"kind": "train", "corpus": {"noise": 0.01}, "resources": {"device": "cpu"}}
    )
    study.play({16_000: {"acc_icku": 0.3}})
    (tmp_path / "run.json").write_text(json.dumps({"spec": embedded.run(study.ids[0])["spec"]}))
    (tmp_path / "metrics.json").write_text(json.dumps({"acc_icku": [[16_000, 0.3]]}))
    (row,) = science.LocalRun(tmp_path).report()["final"].rows
    assert row["published"] == 0.315 and [row | {"condition": "train"}] == study.rows("final")


def test_what_a_kind_does_not_declare_is_shown_plainly(embedded):
    study = Study(embedded, train())
    study.play({1: {"loss": 2, "surprise": 7}}, {"oddities": {1: [{"what": "this"}]}})
    assert [(row["metric"], row["value"]) for row in study.rows("train_metrics")] == [
        ("surprise", 7)
    ]
    assert study.rows("oddities") == [{"run": "train", "step": 1, "what": "this"}]
