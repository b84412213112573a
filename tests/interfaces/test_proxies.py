"""The proxy here is a stand-in on loopback, which records what it is sent."""

import pytest

from knowlab import Client
from knowlab.core.basics.proxies import http_client, is_loopback
from knowlab.core.store import housekeeping
from knowlab.core.store.objects import Bucket
from tests.support import train
from tests.support.stand_ins import StandIn


@pytest.fixture
def proxy(monkeypatch):
    with StandIn() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield proxy


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "127.8.9.1",
        "127.1",
        "0.0.0.0",
        "LocalHost",
        "localhost.",
        "lab.localhost",
        "[::1]",
        "[::]",
        "[::ffff:127.0.0.1]",
    ],
)
def test_each_name_of_this_host_is_loopback(host):
    assert is_loopback(f"https://user:secret@{host}:8000/v1")


@pytest.mark.parametrize(
    "host",
    [
        "192.0.2.1",
        "[2001:db8::1]",
        "localhost.example",
        "127.0.0.1.example",
        "notlocalhost",
        "bücher.example",
        "localhost@lab.example",
    ],
)
def test_other_hosts_are_not_loopback(host):
    assert not is_loopback(f"http://{host}/localhost")


def test_another_host_is_still_reached_through_the_proxy(proxy):
    with http_client("http://lab.invalid") as client:
        client.get("http://lab.invalid/health")
    assert [request.path for request in proxy.requests] == ["http://lab.invalid/health"]


def test_a_token_for_this_host_never_goes_to_a_proxy(embedded, proxy):
    assert Client(embedded.url, embedded.token).get("/runs")["items"] == []
    assert not proxy.requests


def test_a_webhook_on_this_host_is_never_proxied(embedded, proxy):
    (run_id,) = embedded.submit(train())
    embedded.finish(embedded.claim())
    with StandIn() as hook:
        housekeeping.notify(embedded.database, f"{hook.url}/secret")
    assert run_id.encode() in hook.requests[0].body and not proxy.requests


def test_a_bucket_on_this_host_is_never_proxied(proxy, monkeypatch):
    with StandIn() as store:
        for name, value in (
            ("ENDPOINT_URL", store.url),
            ("ACCESS_KEY_ID", "key"),
            ("SECRET_ACCESS_KEY", "secret"),
            ("DEFAULT_REGION", "us-east-1"),
        ):
            monkeypatch.setenv(f"AWS_{name}", value)
        Bucket("lab").prepare()
    assert store.requests and not proxy.requests
