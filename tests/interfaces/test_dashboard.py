"""The dashboard in Chromium. KNOWLAB_TEST_SCREENSHOTS names a folder for a picture of each page."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from knowlab.core.jobs.reporter import stage_examples
from tests.support import ODD_NAMES, experiment, missing, train
from tests.support.histories import finish_with_history
from tests.support.service import CPU

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    if not (
        chromium := shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    ):
        missing("Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, embedded):
    """Signed in. A script error, or a request to anywhere else, fails the test."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on(
        "request",
        lambda request: (
            request.url.startswith((embedded.url, "blob:")) or trouble.append(request.url)
        ),
    )
    page.on(
        "dialog",
        lambda dialog: (
            dialog.accept() if dialog.type == "confirm" else trouble.append(dialog.dismiss())
        ),
    )
    page.goto(embedded.url)
    for token in ("wrong", embedded.token):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        expect(
            page.get_by_text("This token is unknown" if token == "wrong" else "Sign out")
        ).to_be_visible()
    yield page
    page.close()
    assert trouble == []


def see(page, text, picture=None):
    """At a phone's width too, nothing may push the page sideways."""
    expect(page.get_by_text(text).first).to_be_visible()
    for width in (390, 1200) if picture else ():
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("KNOWLAB_TEST_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{picture}-{width}.png"), full_page=True)


def click(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).first.click()


def test_names_that_mean_something_to_javascript_or_xml_are_drawn(page, embedded):
    names = [name for name in ODD_NAMES if "\f" not in name]
    submitted = embedded.client.submit(experiment(*(train(name=name) for name in names)))
    finish_with_history(embedded, submitted["id"], steps=40, every=10)
    page.goto(f"{embedded.url}/dashboard/#/experiments/{submitted['id']}")
    # Each run has four scores and its loss.
    expect(page.locator(".mark-line path")).to_have_count(5 * len(names))


def test_each_page_says_when_it_is_empty(page):
    for name, text in (
        ("Experiments", "Nothing has been submitted"),
        ("Pool", "No worker is connected"),
        ("Runs", "Nothing has been submitted"),
        ("Datasets", "Nothing has been uploaded"),
    ):
        click(page, name)
        see(page, text, f"empty-{name.lower()}")


def test_a_whole_study_from_the_dashboard(page, embedded):
    click(page, "Submit")
    page.get_by_label("Spec").fill("runs: [{kind: train, corpus: {noize: 1}}]")
    see(page, "did you mean 'noise'", "submit-invalid")
    page.get_by_label("Example").select_option("smoke")
    see(page, "The spec is valid: 4 runs")
    see(page, "Corpus preview", "submit")
    click(page, "Submit", "button")
    see(page, "No worker is connected", "experiment-queued")
    click(page, "Cancel", "button")
    click(page, "Retry", "button")
    with embedded.worker():
        expect(page.locator(".badge.succeeded")).to_have_count(4)
    see(page, "Attention in the in-context test", "experiment")
    assert page.locator("svg .mark-line").count() > 8
    with page.expect_download() as download:
        click(page, "PDF", "button")
    assert download.value.path().read_bytes().startswith(b"%PDF")

    for noise in ("0", "0.1"):
        page.get_by_label(f"Choose base (noise={noise})").check()
    click(page, "Compare", "button")
    see(page, "corpus.noise", "compare")
    click(page, "Runs")
    page.get_by_label("Kind").select_option("checkpoint_eval")
    expect(page.locator("tbody tr")).to_have_count(2)
    click(page, "analysis (noise=0)")
    for tab, text in (
        ("Examples", "Memory says"),
        ("Spec", "evaluation.distractors"),
        ("Artifacts", "examples/step-40.parquet"),
    ):
        click(page, tab)
        see(page, text, f"run-{tab.lower()}")
    click(page, "The run it builds on")
    see(page, "Training loss", "run")
    click(page, "Log")
    see(page, "step 40: acc_pku", "run-log")
    click(page, "Its experiment")
    see(page, "Edit a copy")
    click(page, "Delete", "button")
    see(page, "Nothing has been submitted")


def test_a_run_is_followed_live_and_users_text_stays_text(page, embedded):
    embedded.offer(CPU)
    run_id = embedded.client.submit(
        experiment(train(name=MARKUP, sweep={"seed": [0, 1]}), name=MARKUP)
    )["runs"][0]["id"]
    lease = embedded.claim()
    job = embedded.reporter(lease)
    job.progress("training", 10, 40)
    click(page, "Pool")
    see(page, "#1 in line", "pool-busy")
    click(page, f"{MARKUP} (seed=0)")
    see(page, "Curves appear here")
    job.metrics(10, {"acc_pku": 0.625})
    see(page, "Knowledge use during training")
    see(page, "0.625", "run-busy")
    job.commit(
        stage_examples(
            job,
            [
                {
                    "prompt": MARKUP,
                    "produced": MARKUP,
                    "verdict": "parametric",
                    "probability_parametric": 0.875,
                }
            ],
        )
    )
    job.flush()
    embedded.finish(lease, "failed", "job_error", MARKUP)
    see(page, f"job_error: {MARKUP}", "run-failed")
    for tab, text in (
        ("Examples", "P(parametric) = 0.875"),
        ("Log", "Attempt 1 ended"),
        ("Runs", "Any state"),
        ("Experiments", "1 failed"),
    ):
        click(page, tab)
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img").count() == 0
    assert embedded.run(run_id)["state"] == "failed"


def test_a_dataset_is_uploaded_and_shown(page):
    click(page, "Datasets")
    for content, text in (
        (b"a,b\n1,2", "No line names the columns"),
        (f"Subject;Object;Notes\nBond;007\n{MARKUP};NA".encode(), MARKUP),
    ):
        page.get_by_label("File").set_input_files(
            {"name": "facts.csv", "mimeType": "text/csv", "buffer": content}
        )
        click(page, "Upload", "button")
        see(page, text)
    see(page, "2 rows of facts", "dataset")
    see(page, "not used: Notes")
