"""Random articles' openings, through the MediaWiki API."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import httpx

from knowlab.core.basics.errors import JobFailed, first_line
from knowlab.core.basics.hashing import json_hash
from knowlab.core.basics.proxies import http_client
from knowlab.core.basics.version import VERSION
from knowlab.core.jobs.reporter import (
    Reporter,
    Row,
    pause,
    read_json,
    retry_after,
    stage_json,
    stop_if_asked,
)
from knowlab.core.science.attribution.settings import Passages

QUERY = {
    "action": "query",
    "format": "json",
    "formatversion": "2",
    "generator": "random",
    "grnnamespace": "0",
    "grnlimit": "20",  # The most extracts that one answer may have.
    "prop": "extracts",
    "exintro": "1",
    "explaintext": "1",
    "exlimit": "max",
    "maxlag": "5",
}
TRIES = 8
MOST_WAIT_SECONDS = 3600
BARREN_ANSWERS = 50
PAGES_PER_COMMIT = 500


def sample_pages(
    url: str, contact: str, spec: Passages, seed: int, reporter: Reporter
) -> list[Row]:
    """Up to `spec.limit` passages that are long enough, with the short ones that came between.

    The wiki's draw can't be seeded, so the seed names a stored draw, which later runs get too.
    """
    folder = f"cache/wiki-{json_hash([url, spec.limit, spec.min_characters, seed])[:24]}"
    reporter.adopt(folder)
    pages = {
        row["title"]: row
        for path in reporter.saved.paths(folder)
        for row in read_json(reporter.saved, path)
    }
    found = sum(len(row["text"]) >= spec.min_characters for row in pages.values())
    committed = len(pages)
    barren = 0

    def commit() -> None:
        nonlocal committed
        if len(pages) > committed:
            reporter.commit(
                stage_json(
                    reporter, f"{folder}/{committed:07}.json", list(pages.values())[committed:]
                )
            )
        committed = len(pages)

    agent = f"knowlab/{VERSION} ({contact or 'a research tool'}) httpx/{httpx.__version__}"
    # As bytes, since httpx takes only ASCII as text.
    headers = {"User-Agent": agent.encode()}
    with http_client(url, headers=headers, timeout=30) as client, ExitStack() as at_any_end:
        at_any_end.callback(commit)
        answers = _answers(client, url, reporter)
        # A small wiki runs out of pages.
        while found < spec.limit and barren < BARREN_ANSWERS:
            before = found
            for page in next(answers):
                if "extract" in page and page["title"] not in pages and found < spec.limit:
                    pages[page["title"]] = {"title": page["title"], "text": page["extract"].strip()}
                    found += len(page["extract"].strip()) >= spec.min_characters
            barren = 0 if found > before else barren + 1
            reporter.progress("sampling pages", found, spec.limit)
            if len(pages) - committed >= PAGES_PER_COMMIT:
                commit()
            stop_if_asked(reporter)
    return list(pages.values())


def _answers(client: httpx.Client, url: str, reporter: Reporter) -> Iterator[list[Row]]:
    """One request at a time, as Wikimedia asks."""
    continuation: dict[str, str] = {}
    while True:
        answer = _get(client, url, QUERY | continuation, reporter)
        continuation = answer.get("continue", {})
        yield answer.get("query", {}).get("pages", [])


def _get(client: httpx.Client, url: str, params: dict[str, str], reporter: Reporter) -> Any:
    for attempt in range(TRIES):
        seconds = 0.5 * 2**attempt
        try:
            response = client.get(url, params=params)
            answer = response.json() if response.is_success else {}
        except (httpx.TransportError, ValueError) as error:
            cause = first_line(error)
        else:
            code = answer.get("error", {}).get("code")
            if response.is_success and not code:
                return answer
            cause = code or f"status {response.status_code}"
            if (
                code not in ("maxlag", "ratelimited")
                and response.status_code != 429
                and not response.is_server_error
            ):
                break
            if (asked := retry_after(response.headers)) is not None:
                seconds = asked
        if seconds > MOST_WAIT_SECONDS or attempt == TRIES - 1:
            break
        pause(reporter, "waiting for the wiki (s)", seconds)
    raise JobFailed("wiki_unavailable", f"The wiki did not give its pages: {cause}")
