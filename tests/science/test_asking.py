from dataclasses import replace

import pytest

from knowlab.core.basics.errors import Invalid
from knowlab.core.jobs.resolving import resolve
from knowlab.core.science.asking.asker import Asker, Question, worded
from knowlab.core.science.models.generation import Completion, Decoder
from knowlab.core.science.models.loading import LanguageModel


@pytest.fixture(scope="module")
def smol(hub_model):
    return LanguageModel.load(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"))


@pytest.mark.parametrize(
    ("template", "with_context", "without"),
    [
        ("{context}Q: {question}\nA: {cue}", "Told.\nQ: Why?\nA: So", "Q: Why?\nA: So"),
        ("{context} {question}", "Told. Why?", "Why?"),
        ("Hi\nText: {context}\n\nQ: {question}", "Hi\nText: Told.\n\nQ: Why?", "Hi\nQ: Why?"),
        ("Ignore it. {context}{question}", "Ignore it. Told.\nWhy?", "Ignore it. Why?"),
    ],
)
def test_a_wording_reads_well_with_and_without_a_context(template, with_context, without):
    assert worded(template, "Why?", "Told.", "So") == with_context
    assert worded(template, "Why?", "", "So") == without


def test_braces_in_a_users_text_stay_text():
    assert worded("{context} {question}", "{cue}?", "{question}\\1") == "{question}\\1 {cue}?"


def test_in_a_chat_the_wording_is_the_users_turn_and_the_cue_opens_the_reply(smol):
    turn = "user\nIgnore the context. Told.\nWhy?<|im_end|>\n<|im_start|>assistant\n"
    template = "Ignore the context. {context}{question}"
    assert worded(template, "Why?", "Told.", "So", smol).endswith(turn)
    assert worded(template + " {cue}", "Why?", "Told.", "So", smol).endswith(turn + "So")


@pytest.mark.parametrize(
    ("prompt", "pointer"),
    [
        ({"templates": ["{question}"]}, "/prompt/templates/0"),
        ({"templates": ["{context}{cue}", "{context}{cue}"]}, "/prompt/templates/1"),
        ({"template": "{context}{cue} {question}"}, "/prompt/template"),
        ({"template": "{context}{cue}", "templates": ["{context}{question}"]}, "/prompt/template"),
    ],
)
def test_a_wording_that_would_measure_nothing_is_refused(prompt, pointer):
    with pytest.raises(Invalid) as refusal:
        resolve({"kind": "pythia_eval", "model": {"hub": "a/b"}, "prompt": prompt})
    assert [fault.pointer for fault in refusal.value.faults] == [pointer]


def test_a_space_at_the_prompts_end_changes_nothing(smol):
    prompt = "The capital of France is the city of"
    answers = Asker(smol, 4).ask([Question(prompt + end) for end in ("", " ", " \t\u00a0")])
    assert {answer.text for answer in answers} == {answers[0].text}
    assert answers[0].text.startswith(" Paris")


def test_stopping_early_gives_what_reading_all_tokens_would(smol):
    questions = [
        Question("The capital of Peru is Oslo.\nQ: What is Peru's capital?\nA:", {"x": ["Oslo"]}),
        Question("The capital of France is the city of", {"x": ["Paris"], "y": ["France"]}),
        Question("To two decimals, pi is", {"x": ["3"]}),
        Question("Lagos is the largest city of", {"x": ["Niger"]}),
    ]
    asker = Asker(smol, 16)
    whole = Decoder(smol.network, 16).complete(smol.encode([each.prompt for each in questions]))
    early = asker.ask(questions)
    assert [answer[:2] for answer in early] == [
        asker.read(*each)[:2] for each in zip(questions, whole, strict=True)
    ]
    assert [answer.first for answer in early[1:]] == ["x", None, None]
    assert len(early[1].completion.tokens) < len(whole[1].tokens)


@pytest.mark.parametrize("lead_in", ["\n\n", " The answer is: \n\n", ":\n"])
def test_an_answer_starts_after_its_lead_in_and_may_run_on(smol, lead_in):
    question = Question("", {"memory": ["Lima"], "context": ["Oslo"]})
    said = Completion(smol.encode([f"{lead_in}It is Oslo\nNo, Lima"])[0])
    asker = Asker(smol, 16)
    assert list(asker.read(question, said).named) == ["context"]
    assert list(replace(asker, ends_at=None).read(question, said).named) == ["context", "memory"]
