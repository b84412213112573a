"""People, their tokens and their use of the pool."""

import hashlib
import secrets
from typing import NamedTuple

from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from core.errors import Invalid, NotFound
from core.home import ADMIN_TOKEN_FILE, write_private
from core.settings import Settings
from core.specs.planning import new_id
from core.store.database import Database, now
from core.store.tables import Attempt, Token, User

ADMIN = "admin"
ADMIN_TOKEN_ID = "initial"


class Usage(NamedTuple):
    gpu_hours: float = 0
    cpu_hours: float = 0


def find(session: Session, name: str) -> User:
    if user := session.get(User, name):
        return user
    raise NotFound(f"No user is named {name!r}")


def authenticate(session: Session, secret: str) -> User | None:
    valid = (Token.sha256 == _hashed(secret), Token.revoked_at.is_(None))
    return session.scalar(select(User).join(Token).where(*valid))


def issue_token(session: Session, owner: str, name: str) -> tuple[Token, str]:
    secret = _new_secret()
    token = Token(
        id=new_id(), owner=owner, name=name, sha256=_hashed(secret), created_at=now(session)
    )
    session.add(token)
    return token, secret


def ensure_admin(database: Database, settings: Settings) -> str:
    """The first admin's token: the operator's, or else one that is made once and kept in a file."""
    with database.changing_queue() as session:
        secret = (
            settings.admin_token.get_secret_value()
            if settings.admin_token
            else _saved_token(settings)
        )
        if not secret.isascii():
            raise Invalid("KNOWLAB_ADMIN_TOKEN goes in a header, so it must be ASCII")
        if session.get(User, ADMIN) is None:
            session.add(User(name=ADMIN, is_admin=True))
        token = session.get(Token, ADMIN_TOKEN_ID)
        # A new value replaces the old one. A revoked one stays revoked.
        if token is None or token.sha256 != _hashed(secret):
            fields = {"sha256": _hashed(secret), "created_at": now(session), "revoked_at": None}
            session.merge(Token(id=ADMIN_TOKEN_ID, owner=ADMIN, name="initial", **fields))
    return secret


def usage(session: Session, since: float = 0) -> dict[str, Usage]:
    end = func.coalesce(Attempt.ended_at, now(session))
    start = case((Attempt.started_at < since, since), else_=Attempt.started_at)
    hours = Attempt.weight * (end - start) / 3600
    totals = (
        func.sum(case((Attempt.is_gpu == is_gpu, hours), else_=0)) for is_gpu in (True, False)
    )
    query = select(Attempt.owner, *totals).where(end > since).group_by(Attempt.owner)
    return {owner: Usage(*both) for owner, *both in session.execute(query)}


def _saved_token(settings: Settings) -> str:
    file = settings.home / ADMIN_TOKEN_FILE
    if not file.exists():
        write_private(file, _new_secret())
    return file.read_text().strip()


def _new_secret() -> str:
    return f"kl_{secrets.token_urlsafe(32)}"


def _hashed(secret: str) -> str:
    # Tokens are random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
