"""What routes depend on: the stores, and who is calling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from api.limits import RateLimit
from core.errors import Forbidden, Unauthorized
from core.reporting import Files
from core.settings import Settings
from core.store import users
from core.store.database import Database
from core.store.files import StoredFiles
from core.store.objects import Objects
from core.store.tables import User


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    objects: Objects
    rate_limit: RateLimit
    wake_workers: Callable[[], None]
    """Call it after the commit."""

    def files_of(self, run_id: str) -> Files:
        return StoredFiles(self.database, self.objects, run_id)


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Service = Annotated[Context, Depends(_context)]
_bearer = HTTPBearer(
    auto_error=False, description="A token from an admin, or from `POST /v1/tokens`."
)


def authenticate(
    service: Service,
    request: Request,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> User:
    if credentials is None:
        raise Unauthorized("Send a token, in the header `Authorization: Bearer TOKEN`")
    with service.database.reading() as session:
        user = users.authenticate(session, credentials.credentials)
    service.rate_limit.count(user.name if user else f"@{request.client and request.client.host}")
    if user is None:
        raise Unauthorized("This token is unknown, or has been revoked")
    return user


Caller = Annotated[User, Depends(authenticate)]


async def require_admin(caller: Caller) -> None:
    if not caller.is_admin:
        raise Forbidden("Only an admin may do this")


def require_owner(caller: User, owner: str) -> None:
    if caller.name != owner and not caller.is_admin:
        raise Forbidden(f"This belongs to {owner}; only they or an admin may change it")
