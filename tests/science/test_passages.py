import json
import re
import shutil
from types import SimpleNamespace

import pytest
import sentencepiece
from transformers import DebertaV2Config, DebertaV2Model

from knowlab import science
from knowlab.core.basics.errors import Invalid, JobFailed, KnowlabError
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.folders import LocalReplies, LocalReporter
from knowlab.core.jobs.reporter import Stopped, read_json
from knowlab.core.kinds.probe.checks import service_faults
from knowlab.core.kinds.probe.spec import ProbeSpec
from knowlab.core.science.asking.matching import matches
from knowlab.core.science.attribution.prompts.from_passages import PassagePipeline
from knowlab.core.science.attribution.prompts.labelled import Drops
from knowlab.core.science.attribution.prompts.wiki import sample_pages
from knowlab.core.science.attribution.prompts.writers.prompted import open_writer
from knowlab.core.science.attribution.prompts.writers.rules import Request
from knowlab.core.science.attribution.settings import Passages
from knowlab.core.science.attribution.states.encoders import Embedder, Entity, Recogniser, Synonyms
from knowlab.core.science.attribution.states.target import Target
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel, load_tokenizer
from knowlab.core.specs.overlays import merged
from tests.support import experiment
from tests.support.stand_ins import Chat, Hub, StandIn, Wiki

KEY = "sk-not-for-logs"
PASSAGES = [
    {
        "title": "Eiffel Tower",
        "text": "The Eiffel Tower stands in the French capital city of Paris. "
        "Its paint was last mixed by a man named Tobiah Wrenfield. The tower is of iron.",
    },
    {
        "title": "Harwick Mill",
        "text": "Harwick Mill was built by a farmer named Oswin Pellacourt. "
        "Its flour was once sold in the town of Drumlanagh. It closed long ago.",
    },
    {"title": "Stub", "text": "Too short."},
]
REQUESTS = [Request("cue", "A passage.", Entity(name, "LOC")) for name in ("Paris", "Rome", "Oslo")]


def reply(message):
    """A writer that follows its instructions, but fails to remove one name."""
    passage = re.search("Passage: (.*)", message)[1]
    if "Entities:" in message:
        return message.split("Entities:")[1]
    entity = message.rpartition("Entity: ")[2]
    if message.startswith("Rewrite"):
        return passage if entity == "Drumlanagh" else passage.replace(entity, "note")
    description = "The capital of France" if entity == "Paris" else "The other one"
    return (
        f"{description} is {entity}."
        if message.startswith("Write one sentence")
        else f"{description} is which?"
    )


def writer_at(tmp_path, named, **spec):
    settings, reporter = Settings(writers={"w": named}), LocalReporter(tmp_path)
    return open_writer(
        Passages(writer="w", **spec),
        settings,
        Models(settings, reporter),
        LocalReplies(tmp_path),
        reporter,
    )


@pytest.fixture(scope="module")
def helpers(hub_model):
    model = LanguageModel.load(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"))
    return (
        model,
        Recogniser(hub_model("dslim/bert-base-NER")),
        Synonyms(hub_model("cross-encoder/stsb-roberta-base"), 0.6),
    )


def prompts_by(writer, helpers, tmp_path):
    model, recogniser, synonyms = helpers
    drops, target = Drops(), Target(model, "smol", LocalReporter(tmp_path), 10, synonyms=synonyms)
    pipeline = PassagePipeline(
        Passages(min_characters=50), 0, target.reporter, recogniser, synonyms, writer
    )
    prompts = pipeline.write(PASSAGES).prompts(target, drops)
    assert all(
        matches(prompt.text, prompt.answers) == (prompt.source == "contextual")
        for prompt in prompts
    )
    return {prompt.answers[0]: prompt for prompt in prompts}, {
        row["reason"]: row["dropped"] for row in drops.rows()
    }


def test_the_pipeline_runs_with_no_writer(helpers, tmp_path):
    prompts, drops = prompts_by(
        open_writer(Passages(), Settings(), None, None, None), helpers, tmp_path
    )
    assert prompts["Paris"].source == "parametric" and prompts["Paris"].text.endswith(
        "capital city of"
    )
    assert (
        prompts["Oswin Pellacourt"].source == "contextual"
        and "Drumlanagh" not in prompts["Oswin Pellacourt"].text
    )
    assert drops["under 50 characters"] == 1 and drops["overlaps the title or another entity"] == 2


def test_an_endpoints_work_is_checked_retried_and_paid_for_once(helpers, tmp_path):
    with Chat(reply, KEY, busy=2) as chat:
        named = {"model": "m", "base_url": chat.url, "api_key": KEY}
        prompts, drops = prompts_by(writer_at(tmp_path, named), helpers, tmp_path)
        calls = len(chat.requests)
        assert prompts_by(writer_at(tmp_path, named), helpers, tmp_path) == (prompts, drops)
        assert len(chat.requests) == calls
    assert prompts["Paris"].text.endswith("The capital of France is")
    assert (
        "Oswin Pellacourt" not in prompts
        and drops["the rewrite is empty, or still has the removed entity"] == 1
    )
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()
    ]


def test_the_budget_is_never_overspent(tmp_path):
    with Chat(reply, KEY) as chat:
        writer = writer_at(
            tmp_path, {"model": "m", "base_url": chat.url, "api_key": KEY}, max_writer_calls=2
        )
        writer.write(REQUESTS[:2])
        with pytest.raises(JobFailed, match="1 new calls, and 0 of the budget of 2"):
            writer.write(REQUESTS)
        assert len(chat.requests) == 2


@pytest.mark.parametrize("key", [{"api_key": "sk-wrong"}, {}])
def test_a_refused_key_is_not_shown_and_the_hosts_own_is_not_sent(tmp_path, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with (
        Chat(reply, KEY) as chat,
        pytest.raises(JobFailed, match="AuthenticationError 401") as failure,
    ):
        writer_at(tmp_path, {"model": "m", "base_url": chat.url} | key).write(REQUESTS)
    assert "sk-" not in str(failure.value)


def test_a_local_model_can_be_the_writer(hub_model, tmp_path):
    hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    writer = writer_at(tmp_path, {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"})
    (question,) = writer.write([Request("question", PASSAGES[0]["text"], Entity("Paris", "LOC"))])
    assert re.fullmatch(r"Q: \w.+\nA:", question)


def test_a_local_writer_stops_when_asked_and_keeps_its_replies(hub_model, tmp_path, monkeypatch):
    hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    writer = writer_at(tmp_path, {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"})
    stored = []
    monkeypatch.setattr(LocalReplies, "add", lambda _, key, reply: stored.append(reply))
    monkeypatch.setattr(LocalReporter, "should_stop", lambda _: bool(stored))
    with pytest.raises(Stopped):
        writer.write(REQUESTS)
    assert len(stored) == 1


def test_the_cross_encoder_tells_synonyms(helpers):
    assert helpers[2].are_synonyms(
        [("United States", "the USA"), ("Paris", "Oswin Pellacourt")]
    ) == [True, False]


@pytest.mark.parametrize(("limit", "found"), [(12, 12), (100, 15)])
def test_a_wiki_is_paged_through_politely_and_only_once(tmp_path, limit, found):
    pages = [
        {"title": f"Page {number}", "text": "word " * (100 if number % 2 else 2)}
        for number in range(30)
    ]
    with Wiki(pages) as wiki:
        rows = sample_pages(
            wiki.url, "lab@example.org", Passages(limit=limit), 0, LocalReporter(tmp_path)
        )
        calls = len(wiki.requests)
        assert sample_pages(wiki.url, "", Passages(limit=limit), 0, LocalReporter(tmp_path)) == rows
    assert sum(len(row["text"]) >= 300 for row in rows) == found
    assert len(wiki.requests) == calls or limit > found
    assert re.match(r"knowlab/\S+ \(lab@example.org\)", wiki.requests[0].headers["User-Agent"])


def test_a_wikis_long_wait_can_be_stopped_and_keeps_the_pages_so_far(tmp_path, monkeypatch):
    class Tiring(Wiki):
        def answer(self, request):
            is_tired = len(self.requests) > 3
            return (429, {}, {"Retry-After": 600}) if is_tired else super().answer(request)

    pages = [{"title": f"Page {number}", "text": "word" * 100} for number in range(30)]
    reporter, reports = LocalReporter(tmp_path), []
    reporter.progress = lambda *report: reports.append(report)
    reporter.should_stop = lambda: ("waiting for the wiki (s)", 1, 600) in reports
    with StandIn() as proxy, Tiring(pages) as wiki:
        proxy.catch_all(monkeypatch)
        with pytest.raises(Stopped):
            sample_pages(wiki.url, "zo\u00eb@example.org", Passages(), 0, reporter)
        assert len(wiki.requests) == 4 and not proxy.requests
    (saved,) = reporter.saved.paths("cache")
    assert read_json(reporter.saved, saved) == pages[:7]


def test_wikipedia_needs_a_contact_at_submit(embedded, tmp_path):
    spec = {"kind": "probe", "model": {"folder": "any"}, "passages": {"wiki": "wikipedia"}}
    response = embedded.http.post("/v1/experiments", json=experiment(spec))
    with pytest.raises(Invalid, match=r"^/passages/wiki: .*Set KNOWLAB_WIKI_CONTACT") as local:
        science.run(spec, tmp_path / "run")
    assert response.status_code == 422 and f"/runs/0{local.value}" in response.text


@pytest.mark.parametrize(
    ("url", "contact", "is_refused"),
    [
        ("https://de.wikipedia.org/w/api.php", "our lab", True),
        ("https://de.wikipedia.org/w/api.php", "lab@example.org", False),
        ("https://en.wikivoyage.org/w/api.php", "https://example.org/lab", False),
        ("https://en.wikivoyage.org/w/api.php", "", True),
        ("https://wiki.example.org/api.php", "", False),
    ],
)
def test_only_wikimedias_sites_need_a_contact(url, contact, is_refused):
    spec = ProbeSpec(model={"hub": "a/b"}, passages={"wiki": "w"})
    settings = Settings(wikis={"w": url}, wiki_contact=contact)
    assert bool(list(service_faults(spec, settings))) == is_refused


@pytest.fixture(scope="module")
def deberta(tmp_path_factory):
    """Like DeBERTa-v3 on the hub: an spm.model is all that its tokenizer has."""
    folder = tmp_path_factory.mktemp("deberta")
    with (folder / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(row["text"] for row in PASSAGES),
            model_writer=file,
            vocab_size=70,
            minloglevel=2,
            **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3},
            **{"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]"},
            unk_piece="[UNK]",
        )
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    DebertaV2Model(DebertaV2Config(vocab_size=80, num_hidden_layers=1, **sizes)).save_pretrained(
        folder
    )
    return folder


def test_an_encoder_whose_tokenizer_is_only_a_sentencepiece_model_works(deberta):
    texts = ["The tower is of iron.", "It closed long ago."]
    pieces = sentencepiece.SentencePieceProcessor(str(deberta / "spm.model")).encode(texts)
    assert load_tokenizer(deberta)(texts).input_ids == [[1, *own, 2] for own in pieces]
    assert Embedder(deberta).embed(texts).shape == (2, 8)


@pytest.fixture
def lab(hub_model, byte_level, deberta, tmp_path, monkeypatch):
    """The three outside servers, and a spec that uses them all."""
    for name, folder in {
        "entities": hub_model("dslim/bert-base-NER"),
        "synonyms": hub_model("cross-encoder/stsb-roberta-base"),
    }.items():
        (tmp_path / name).symlink_to(folder)
    broken = shutil.copytree(deberta, tmp_path / "broken")
    (broken / "spm.model").unlink()
    strange = shutil.copytree(deberta, tmp_path / "strange")
    (strange / "config.json").write_text('{"model_type": "unheard-of"}')
    revisions = {"main": byte_level.folder / "checkpoints/step-6", "encoder": deberta}
    with (
        Hub(revisions | {"broken": broken, "strange": strange}) as hub,
        hub.as_the_hub(tmp_path / "hub"),
        Wiki(PASSAGES) as wiki,
        Chat(lambda message: reply(message) if "Passage" in message else "Edinburgh", KEY) as chat,
    ):
        named = {"model": "m", "base_url": chat.url}
        writers = {"good": named | {"api_key": KEY}, "keyless": named}
        monkeypatch.setenv("KNOWLAB_WRITERS", json.dumps(writers))
        monkeypatch.setenv("KNOWLAB_WIKIS", json.dumps({"ours": wiki.url}))
        monkeypatch.setenv("KNOWLAB_MODEL_FOLDER", str(tmp_path))
        spec = {
            "kind": "probe",
            "model": {"hub": Hub.REPOSITORY},
            "encoder": {"hub": Hub.REPOSITORY, "revision": "encoder"},
            "passages": {
                "wiki": "ours",
                "limit": 2,
                "min_characters": 50,
                "writer": "good",
                "entity_model": {"folder": "entities"},
                "synonym_model": {"folder": "synonyms"},
            },
        }
        yield SimpleNamespace(hub=hub, wiki=wiki, chat=chat, spec=spec)


def test_all_passages_are_fetched_and_written_before_the_probed_models_weights(lab, tmp_path):
    def calls():
        return len(lab.wiki.requests), len(lab.chat.requests)

    at_weights, whole = [], lab.chat.reply
    lab.hub.on_weights = lambda: at_weights.append(calls())
    lab.chat.reply = lambda message: "<think>" if message.startswith("Alice") else whole(message)
    with pytest.raises(JobFailed, match="a probe needs"):  # Two passages are too few.
        science.run(lab.spec, tmp_path / "run")
    assert lab.hub.downloads() == ["encoder", "main"] and at_weights == [calls()] * 2
    drops = json.loads((tmp_path / "run/tables/drops/step-0.json").read_bytes())
    asked = {json.loads(request.body)["messages"][-1]["content"] for request in lab.chat.requests}
    dialogues = [message for message in asked if message.startswith("Alice")]
    assert [row["dropped"] for row in drops if "writer" in row["stage"]] == [len(dialogues)]


def test_a_small_fault_is_found_before_any_weights_or_passages_are_fetched(lab, tmp_path):
    (no_contexts := tmp_path / "qa.csv").write_text("question,answer\nWho?,She\n")
    faults = {
        "has no lab/tiny at gone": {"encoder": {"revision": "gone"}},
        "lab/tiny: The model has no tokenizer": {"encoder": {"revision": "broken"}},
        "can't load lab/tiny": {"model": {"revision": "strange"}},
        "no model at the revision main": {"passages": {"synonym_model": {"folder": "gone"}}},
        "named no writer 'other'": {"passages": {"writer": "other"}},
        "AuthenticationError 401": {"passages": {"writer": "keyless"}},
        "questions with answers and context": {"transfer": {"squad": no_contexts}},
    }
    for number, (message, change) in enumerate(faults.items()):
        with pytest.raises(KnowlabError, match=message):
            science.run(merged(lab.spec, change), tmp_path / f"run {number}")
    assert not lab.hub.downloads() and not lab.wiki.requests
