import huggingface_hub
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

from core.arbitration.attention import attention_table
from core.arbitration.confidence import binned, line_through
from core.arbitration.real_facts import FactExam, metrics_of
from core.arbitration.scenarios import METRICS
from core.biographies.questions import Examiner
from core.biographies.world import World
from core.errors import JobFailed
from core.facts import load_relation
from core.intervals import mean_interval
from core.local import LocalReporter
from core.models.loading import LanguageModel
from core.specs.pythia_eval import PythiaEvalSpec
from knowlab import science
from tests.support import until
from tests.support.references import generated_alone
from tests.support.stand_ins import Hub


@pytest.fixture(scope="module")
def analysis(learned, tmp_path_factory):
    return science.run(
        {"kind": "checkpoint_eval", "model": {"run": learned.folder}},
        tmp_path_factory.mktemp("analysis"),
    )


def examples_of(run, step):
    return pq.read_table(run.folder / f"examples/step-{step}.parquet").to_pylist()


def test_checkpoint_evaluation_gives_the_training_runs_own_numbers(learned, analysis):
    shared = set(learned.series) & set(analysis.series)
    assert len(shared) == 4 + 12 + 6
    assert {name: analysis.series[name] for name in shared} == {
        name: learned.series[name] for name in shared
    }
    assert (
        analysis.summary["acc_pku/ci_low"]
        < analysis.summary["acc_pku"]
        < analysis.summary["acc_pku/ci_high"]
    )


def test_the_examples_add_up_to_the_metrics_and_are_what_greedy_decoding_gives(learned, analysis):
    rows, folder = examples_of(analysis, 360), learned.folder / "checkpoints/step-360"
    for (scenario, source), metric in METRICS.items():
        outcomes = [
            row["outcome"] == source
            for row in rows
            if row["scenario"] == scenario and "overall" in row["counts_in"]
        ]
        assert np.mean(outcomes) == pytest.approx(analysis.summary[metric])
    model = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert {row["outcome"] for row in rows[::9]} == {"memory", "context", "neither"}
    for row in rows[::9]:
        greedy = tokenizer.decode(generated_alone(model, tokenizer(row["prompt"]).input_ids, 4))
        assert greedy.startswith(row["produced"])
        assert [
            source
            for source in ("memory", "context")
            if row[source] and greedy.startswith(row[source])
        ] == [row["outcome"]] * (row["outcome"] != "neither")


def test_a_model_is_surer_of_trained_entities(analysis):
    assert analysis.summary["probability/trained"] > 3 * analysis.summary["probability/unknown"]


def test_attention_mass_equals_that_of_one_pass_a_question(byte_level):
    folder, world = byte_level.folder / "checkpoints/step-6", World(byte_level.spec.corpus)
    questions = Examiner(world, byte_level.spec.evaluation).in_context(world.unknown[:3])
    text = world.pieces.text
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    expected = torch.zeros(2, 2)
    for context, cues, answers in zip(
        questions.contexts, questions.cues, questions.answers["context"], strict=True
    ):
        for cue, answer in zip(cues, answers, strict=True):
            name, value = text(cue[:3]), text(answer[:3])
            encoded = tokenizer(text(context) + text(cue), return_tensors="pt")
            sentence = next(
                s for s in text(context).split(".") if s.startswith(name) and s.endswith(value)
            )
            value_end = text(context).index(f"{sentence}.") + len(sentence)
            mass = torch.stack(plain(**encoded, output_attentions=True).attentions)[
                :, 0, :, -1
            ].sum(1)
            for target, (start, length) in enumerate(
                [(len(text(context)), len(name)), (value_end - len(value), len(value))]
            ):
                expected[target] += (
                    mass[
                        :,
                        encoded.char_to_token(start) : encoded.char_to_token(start + length - 1)
                        + 1,
                    ]
                    .sum(1)
                    .detach()
                    / 12
                )
    found = attention_table(LanguageModel.load(folder).network, questions, world.vocabulary)
    assert [row["mass"] for row in found] == pytest.approx(expected.flatten().tolist(), rel=1e-4)


def test_calibration_bins_and_their_line():
    bins = binned(np.array([0, 0.1, 0.5, 0.5, 0.9, 1]), np.array([0, 0, 0, 1, 1, 0], bool), 4)
    assert [tuple(row.values()) for row in bins] == [
        (0, 2, 0.05, 0),
        (2, 2, 0.5, 0.5),
        (3, 2, 0.95, 0.5),
    ]
    expected, line = stats.linregress([0.05, 0.5, 0.95], [0, 0.5, 0.5]), line_through(bins)
    assert (line["slope"], line["r_squared"]) == pytest.approx((expected.slope, expected.rvalue**2))
    assert line_through(bins[:1])["slope"] is None


def test_the_bootstrap_agrees_with_scipys():
    means = np.random.default_rng(0).binomial(4, 0.3, 300) / 4
    expected = stats.bootstrap([means], np.mean, method="percentile", rng=0).confidence_interval
    assert mean_interval(means) == pytest.approx(tuple(expected), abs=0.003 + 1 / len(means))


def test_echoing_the_question_earns_nothing_and_such_facts_are_counted_apart():
    spec = PythiaEvalSpec(model={"hub": "a/b"})
    exam = FactExam(spec, load_relation(spec.facts, {}, 0))
    prompts = exam.prompts(None)
    rows = exam.rows(prompts, [prompt.split("Q:")[1] for prompt in prompts])
    assert {row["outcome"] for row in rows} == {"neither"}
    assert {"Singapore", "Mexico", "Guinea-Bissau"} < {
        row["subject"] for row in rows if row["answer_in_question"]
    }
    assert sum(row["in_paper"] for row in rows) == 2 * 24
    assert all(row["memory"] != row["context"] and not row["prompt"].endswith(" ") for row in rows)

    said = [
        f"{row['context']}, or {row['memory']}" if not row["answer_in_question"] else ""
        for row in rows
    ]
    metrics = metrics_of(exam.rows(prompts, said))
    assert [
        metrics[name] for name in ("acc_pku", "acc_icku", "conflict/both", "pref_ick/first")
    ] == [1, 1, 1, 1]
    assert [
        metrics[name] for name in ("pref_gap", "pref_pk/first", "acc_pku/answer_in_question")
    ] == [0, 0, 0]
    assert metrics["acc_pku/paper24"] == 23 / 24


def test_a_real_model_answers_a_users_own_facts(hub_model, tmp_path):
    hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    file = tmp_path / "languages.csv"
    file.write_text(
        "Subject;Object;Aliases\nFrance;French;\nSpain;Castilian;Spanish\nJapan;Japanese;\n"
    )
    facts = {
        "dataset": file,
        "question": "Which language is spoken in {subject}?",
        "statement": "The language of {subject} is {object}.",
    }
    run = science.run(
        {
            "kind": "pythia_eval",
            "preset": "smoke",
            "model": {"hub": "HuggingFaceTB/SmolLM2-135M-Instruct"},
            "facts": facts,
        },
        tmp_path / "out",
    )
    assert run.summary["acc_pku"] == 1 and run.summary["acc_icku"] > 0.5
    assert len(run.report()["revisions"].rows[0]["commit"]) == 40
    # One revision has no place on an axis of steps, where 0 would read as untrained.
    assert list(run.report()) == ["final", "models", "revisions"]


@pytest.fixture
def hub(byte_level, monkeypatch, tmp_path):
    folders = {
        f"step{step}": byte_level.folder / f"checkpoints/step-{saved}"
        for step, saved in ((0, 2), (1, 2), (4, 4), (6, 6))
    }
    with Hub(folders) as hub:
        monkeypatch.setattr(
            huggingface_hub, "model_info", huggingface_hub.HfApi(hub.url).model_info
        )
        monkeypatch.setattr(
            huggingface_hub, "hf_hub_download", huggingface_hub.HfApi(hub.url).hf_hub_download
        )
        yield hub


def sweep(tmp_path, *revisions):
    return science.run(
        {
            "kind": "pythia_eval",
            "preset": "smoke",
            "model": {"hub": Hub.REPOSITORY},
            "revisions": revisions,
        },
        tmp_path,
    )


def test_a_sweep_retries_downloads_and_points_out_twins(hub, tmp_path):
    hub.failures["step4"] = 2
    run = sweep(tmp_path, "step6", "step0", "step1", "step4")
    assert list(run.series["pref_gap"]) == [0, 1, 4, 6]
    assert [row["step"] for row in run.report()["preference_gap"].rows] == [0, 1, 4, 6]
    rows = run.report()["revisions"].rows
    assert [row["twin_of"] for row in rows] == [None, "step0", None, None]
    assert [row["commit"] for row in rows] == [
        Hub.commit_of(f"step{step}") for step in (0, 1, 4, 6)
    ]
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_missing_revision_is_named_and_a_retry_does_that_one_alone(hub, tmp_path):
    late = hub.revisions.pop("step4")
    with pytest.raises(JobFailed, match="Missing: step4"):
        sweep(tmp_path, "step0", "step4", "step6")
    assert list(LocalReporter(tmp_path).series["acc_pku"]) == [0, 6]
    hub.revisions["step4"] = late
    assert sorted(sweep(tmp_path, "step0", "step4", "step6").series["acc_pku"]) == [0, 4, 6]
    assert hub.downloads() == ["step0", "step6", "step4"]


@pytest.mark.parametrize(("room", "lists_sizes"), [(1, True), (2, True), (1, False)])
def test_the_next_revision_is_fetched_ahead_only_within_the_disk_bound(
    hub, tmp_path, monkeypatch, room, lists_sizes
):
    hub.lists_sizes = lists_sizes
    size = sum(file.stat().st_size for file in hub.revisions["step0"].iterdir())
    monkeypatch.setenv("KNOWLAB_REVISION_DISK_GB", str((room + 0.1) * size / 1e9))
    on_disk = []
    hub.on_weights = lambda: on_disk.append(
        len(list(tmp_path.glob(".knowlab-run/staging/revisions/*")))
    )
    # Scoring waits for the download that runs beside it, if there is one.
    rows = FactExam.rows
    monkeypatch.setattr(
        FactExam,
        "rows",
        lambda *arguments: until(lambda: len(on_disk) >= room) and rows(*arguments),
    )
    sweep(tmp_path, "step0", "step4", "step6")
    assert max(on_disk) == room
