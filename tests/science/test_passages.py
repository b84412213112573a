import re

import pytest

from core.attribution.encoders import Entity, Recogniser, Synonyms
from core.attribution.from_passages import Pipeline
from core.attribution.prompts import Drops
from core.attribution.target import Target
from core.attribution.wiki import sample_pages
from core.attribution.writers import open_writer
from core.attribution.writing import Request
from core.errors import JobFailed
from core.local import LocalReplies, LocalReporter
from core.matching import matches
from core.models.hub import Models
from core.models.loading import LanguageModel
from core.reporting import Stopped
from core.settings import Settings
from core.specs.probe import Passages
from tests.support.stand_ins import Chat, Wiki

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
    prompts = Pipeline(
        Passages(min_characters=50), 0, target, recogniser, synonyms, writer, drops
    ).prompts(PASSAGES)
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
