import gc
import json
import weakref
from itertools import pairwise

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from knowlab.core.basics.errors import JobFailed
from knowlab.core.basics.hashing import json_hash
from knowlab.core.basics.settings import Settings
from knowlab.core.jobs.folders import LocalReplies, LocalReporter
from knowlab.core.jobs.reporter import Stopped
from knowlab.core.science.attribution.prompts.writers.conversations import (
    Dropped,
    after_thought,
    judged,
)
from knowlab.core.science.attribution.prompts.writers.prompted import open_writer
from knowlab.core.science.attribution.prompts.writers.rules import Request
from knowlab.core.science.attribution.settings import Passages
from knowlab.core.science.attribution.states.encoders import Entity
from knowlab.core.science.models.hub import Models
from knowlab.core.science.models.loading import LanguageModel
from tests.support.stand_ins import Chat, Reasoner, StandIn

KEY = "key"
CUT_OFF = Dropped.CUT_OFF.value


@pytest.fixture
def writer(tmp_path):
    """Each call is a new attempt of a run. All runs share their stored replies."""

    def of(named, run="run", **spec):
        settings = Settings(writers={"w": named}, model_folder=tmp_path)
        reporter, replies = LocalReporter(tmp_path / run), LocalReplies(tmp_path)
        passages = Passages(writer="w", **spec)
        return open_writer(passages, settings, Models(settings, reporter), replies, reporter)

    return of


def at(server, **more):
    return {"model": "m", "base_url": server.url, "api_key": KEY, "concurrency": 1} | more


def removals(*names):
    return [Request("removal", "A passage.", Entity(name, "LOC")) for name in names]


def stored_in(folder):
    return sorted(json.loads(file.read_bytes()) for file in folder.glob("cache/replies/*"))


def entity_in(message):
    return message.rpartition("Entity: ")[2]


@pytest.mark.parametrize(
    ("server", "more", "calls"),
    [
        ("openai", {}, 2 + 3),
        ("tags", {}, 1 + 3),
        ("end tag", {}, 1 + 3),
        ("no trace", {}, 2 * 3),
        ("tags", {"context": 2048}, 1 + 3 * 3),
    ],
)
def test_a_reasoning_model_can_be_the_writer(writer, tmp_path, server, more, calls):
    with Reasoner(entity_in, KEY, server, **more) as chat:
        assert writer(at(chat)).write(removals("A", "B", "C")) == ["A", "B", "C"]
    assert stored_in(tmp_path) == ["A", "B", "C"] and len(chat.requests) == calls


def test_a_model_that_does_not_reason_is_asked_greedily_and_with_a_tight_limit(writer):
    with Chat(entity_in, KEY) as chat:
        writer(at(chat)).write(removals("A"))
        writer(at(chat, reasoning_effort="low")).write(removals("A"))
    plain, with_effort = (json.loads(request.body) for request in chat.requests)
    assert with_effort == plain | {"reasoning_effort": "low"}
    del plain["messages"]
    assert plain == {"model": "m", "temperature": 0, "max_tokens": 67}


FLAWED = {
    "long": {"message": {"content": "The tower sta"}, "finish_reason": "length"},
    "musing": "<think>The user wants",
    "filtered": {"message": {"content": "The"}, "finish_reason": "content_filter"},
    "declined": {"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"},
    "sorry": "I'm sorry, but I can't help with that.",
    "silent": "<think>Hm.</think>\n",
}


def test_only_whole_replies_are_kept_and_the_others_are_counted(writer, tmp_path):
    requests = removals("whole", *FLAWED)
    with Chat(lambda message: FLAWED.get(entity_in(message), "Whole."), KEY) as chat:
        for _ in range(2):  # A resume asks nothing again.
            calls, attempt = len(chat.requests), writer(at(chat))
            assert attempt.write(requests) == ["Whole."] + [""] * len(FLAWED)
            assert attempt.dropped == {CUT_OFF: 2, "refused": 3, "empty": 1}
        assert len(chat.requests) == calls and stored_in(tmp_path) == ["Whole."]
        with pytest.raises(JobFailed, match="and 0 of the budget of 7"):
            writer(at(chat), max_writer_calls=7).write(removals("one more"))
        chat.reply = entity_in
        assert writer(at(chat), run="another").write(requests) == ["Whole.", *FLAWED]


def test_more_room_gives_a_cut_off_reply_another_try(writer):
    with Reasoner(entity_in, KEY, "openai", thought=5000) as chat:
        with pytest.raises(JobFailed, match=r"trial question.*cut off.*reasoning_tokens"):
            writer(at(chat)).check()
        assert writer(at(chat)).write(removals("A")) == [""]
        assert writer(at(chat, reasoning_tokens=8000)).write(removals("A")) == ["A"]


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ({"code": "content_filter", "message": "No"}, Dropped.REFUSED),
        ({"message": "The maximum context length is 512 tokens"}, Dropped.TOO_LONG),
    ],
)
def test_a_passage_that_the_endpoint_rejects_does_not_end_the_run(writer, error, reason):
    class Picky(Chat):
        def complete(self, asked):
            is_bad = entity_in(asked["messages"][-1]["content"]) == "bad"
            return (400, {"error": error}, {}) if is_bad else super().complete(asked)

    with Picky(entity_in, KEY) as chat:
        picky = writer(at(chat))
        assert picky.write(removals("bad", "good")) == ["", "good"]
    assert picky.dropped == {reason.value: 1}


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("I can't remember the city where the tower stands.", ...),
        ("Sorry, I cannot recall the river's name.", ...),
        ("I can't help but forget that poet.", ...),
        ("I can't help wondering who built it.", ...),
        ("I\u2019m sorry, but I can\u2019t assist with that.", Dropped.REFUSED),
        ("I am unable to rewrite this passage.", Dropped.REFUSED),
        ("[THINK]Hm.[/THINK] Paris", "Paris"),
        ("<|channel|>analysis<|message|>Hm.<|channel|>final<|message|>Paris", "Paris"),
        ("<think>Hm.</think>Paris<think>But", Dropped.CUT_OFF),
    ],
)
def test_refusals_and_thoughts_are_told_from_replies(text, kept):
    assert judged(after_thought(text)) == (text if kept is ... else kept)


def test_replies_that_were_stored_unchecked_are_not_reused(writer, tmp_path):
    with Chat(entity_in, KEY) as chat:
        writer(at(chat)).write(removals("A"))
        turns = [each["content"] for each in json.loads(chat.requests[0].body)["messages"]]
        (file,) = tmp_path.glob("cache/replies/*")
        file.unlink()
        LocalReplies(tmp_path).add(json_hash([f"{chat.url} m", (turns, 67)]), "The tower sta")
        assert writer(at(chat)).write(removals("A")) == ["A"]


def test_a_stop_keeps_what_was_paid_for_and_makes_no_more_calls(writer, tmp_path, monkeypatch):
    with Chat(entity_in, KEY) as chat:
        monkeypatch.setattr(LocalReporter, "should_stop", lambda _: bool(chat.requests))
        with pytest.raises(Stopped):
            writer(at(chat)).write(removals(*map(str, range(200))))
    assert len(stored_in(tmp_path)) == len(chat.requests) < 200


def test_an_endpoint_on_loopback_is_not_proxied(writer, monkeypatch):
    with StandIn() as proxy, Chat(entity_in, KEY) as chat:
        proxy.catch_all(monkeypatch)
        assert writer(at(chat)).write(removals("A")) == ["A"]
    assert not proxy.requests


def reciter(folder, words, template="go"):
    """A real network that follows each of these words with the next, and the last with the end."""
    chain = ["go", *words, "<end>"]
    vocabulary = {word: index for index, word in enumerate(["<unk>", *chain])}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<end>",
        extra_special_tokens=[word for word in words if word.startswith("<")],
        chat_template=template,
    ).save_pretrained(folder)
    network = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=len(vocabulary),
            hidden_size=128,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=2,
            max_position_embeddings=256,
            eos_token_id=0,  # Only the tokenizer knows the true one.
        )
    ).requires_grad_(False)
    for weights in (*network.model.layers.parameters(), network.lm_head.weight):
        weights.zero_()
    network.model.embed_tokens.weight.copy_(torch.eye(len(vocabulary), 128))
    for word, following in pairwise(chain):
        network.lm_head.weight[vocabulary[following], vocabulary[word]] = 1
    network.save_pretrained(folder)
    return {"model": folder.name}


RAMBLING = [f"w{number}" for number in range(100)]
THINKING = ["<think>", *RAMBLING, "</think>", "Whole."]


@pytest.mark.parametrize(
    ("words", "template", "room", "reply"),
    [
        (THINKING, "go", 4096, "Whole."),
        (THINKING, "go <think>", 4096, "Whole."),
        (THINKING, "go{% if enable_thinking is false %} </think>{% endif %}", 0, "Whole."),
        (THINKING, "go", 10, ""),
        (["<think>", "Hm"], "go", 4096, ""),
        (["<think>", "Hm"], "go <think>", 4096, ""),
        (RAMBLING, "go", 4096, ""),
    ],
)
def test_a_local_writer_keeps_only_whole_replies(writer, tmp_path, words, template, room, reply):
    local = writer(reciter(tmp_path / "model", words, template) | {"reasoning_tokens": room})
    assert local.write(removals("A")) == [reply]
    assert (stored_in(tmp_path), local.dropped) == (([reply], {}) if reply else ([], {CUT_OFF: 1}))


def test_a_passage_too_long_for_a_local_writer_costs_no_other_its_reply(writer, tmp_path):
    local = writer(reciter(tmp_path / "model", ["Whole."], "{{ messages[-1].content }} go"))
    passages = ("Short.", "a " * 50, "b" * 400, "a " * 300)
    requests = [Request("removal", text, Entity("A", "LOC")) for text in passages]
    assert local.write(requests) == ["Whole."] * 3 + [""]
    assert local.dropped == {Dropped.TOO_LONG.value: 1}


def test_a_local_writer_has_its_own_precision_and_leaves_when_closed(writer, tmp_path, monkeypatch):
    named, loaded, load = reciter(tmp_path / "model", ["Whole."]), [], LanguageModel.load

    def watched(*arguments):
        model = load(*arguments)
        loaded.append((model.network.dtype, weakref.ref(model.network)))
        return model

    monkeypatch.setattr(LanguageModel, "load", watched)
    gc.disable()
    try:
        for precision in ("float32", "bfloat16", "bfloat16"):
            local = writer(named | {"precision": precision})
            assert local.write(removals("A")) == ["Whole."]
            local.close()
            assert loaded[-1][1]() is None
    finally:
        gc.enable()
    assert [dtype for dtype, _ in loaded] == [torch.float32, torch.bfloat16]


def test_a_local_writer_with_no_chat_template_fails_its_check(writer, tmp_path):
    with pytest.raises(JobFailed, match="The writer model has no chat template"):
        writer(reciter(tmp_path / "model", ["Whole."], None)).check()
