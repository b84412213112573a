"""Which service a client speaks to, and with which token."""

import json
import os
from urllib.parse import urlsplit

from knowlab.core.basics.home import ADMIN_TOKEN_FILE, home, write_private

DEFAULT_URL = "http://127.0.0.1:8000"
LOGIN_FILE, SERVED_URL_FILE = "login.json", "url"


def find_credentials(url: str | None, token: str | None) -> tuple[str, str | None]:
    """A saved token goes only to the service that it is for."""
    login = json.loads(_read(LOGIN_FILE) or "{}")
    served = _read(SERVED_URL_FILE)
    url = (
        url or os.environ.get("KNOWLAB_URL") or login.get("url") or served or DEFAULT_URL
    ).rstrip("/")
    token = token or os.environ.get("KNOWLAB_TOKEN")
    if not token and url == login.get("url"):
        token = login["token"]
    if not token and served and _same_local_service(url, served):
        token = os.environ.get("KNOWLAB_ADMIN_TOKEN") or _read(ADMIN_TOKEN_FILE)
    return url, token.strip() if token else None


def save_login(url: str, token: str) -> None:
    write_private(home() / LOGIN_FILE, json.dumps({"url": url, "token": token}))


def forget_login() -> None:
    (home() / LOGIN_FILE).unlink(missing_ok=True)


def _same_local_service(url: str, served: str) -> bool:
    return urlsplit(url).netloc.replace("localhost:", "127.0.0.1:") == urlsplit(served).netloc


def _read(name: str) -> str:
    return (home() / name).read_text("utf-8").strip() if (home() / name).is_file() else ""
