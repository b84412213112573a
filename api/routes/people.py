"""Users and their tokens."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from sqlalchemy import select

from knowlab.api.context import Caller, Service, require_admin, require_owner
from knowlab.api.schemas.people import (
    CreatedToken,
    CreatedUser,
    NewToken,
    NewUser,
    Token,
    Tokens,
    User,
    UserChange,
    Users,
    UserUsage,
)
from knowlab.core.basics.errors import Conflict, NotFound
from knowlab.core.store import tables, users
from knowlab.core.store.database import now

router = APIRouter(tags=["people"])


@router.get("/me")
async def get_me(caller: Caller) -> User:
    """Whom the token signs in."""
    return User.model_validate(caller)


@router.get("/users")
def list_users(
    service: Service,
    days: Annotated[
        float | None, Query(gt=0, le=36_500, description="Count use in this many past days only.")
    ] = None,
) -> Users:
    """Everyone, with their GPU hours."""
    with service.database.reading() as session:
        usage = users.usage(session, since=now(session) - days * 86_400 if days else 0)
        everyone = session.scalars(select(tables.User).order_by(tables.User.name))
        return Users(
            items=[
                UserUsage(
                    **dict(User.model_validate(user)),
                    **usage.get(user.name, users.Usage())._asdict(),
                )
                for user in everyone
            ]
        )


@router.post("/users", status_code=201, dependencies=[Depends(require_admin)])
def create_user(service: Service, new: NewUser) -> CreatedUser:
    """Add a member, with a first token. For admins."""
    with service.database.changing_queue() as session:
        if session.get(tables.User, new.name):
            raise Conflict(
                f"There is a user named {new.name!r} already; issue them a new token instead"
            )
        session.add(tables.User(**new.model_dump()))
        session.flush()
        return CreatedUser(
            **new.model_dump(), token=users.issue_token(session, new.name, "first")[1]
        )


@router.patch("/users/{name}", dependencies=[Depends(require_admin)])
def update_user(service: Service, name: str, change: UserChange) -> User:
    """Set a member's role, share or quota. For admins."""
    with service.database.changing_queue() as session:
        user = users.find(session, name)
        for field, value in change.model_dump(exclude_unset=True).items():
            setattr(user, field, value)
        if name == users.ADMIN and not user.is_admin:
            raise Conflict("The first admin stays one, so that the operator can always get back in")
    service.wake_workers()
    return User.model_validate(user)


@router.get("/tokens")
def list_tokens(service: Service, caller: Caller) -> Tokens:
    """Your tokens; for an admin, everyone's."""
    query = select(tables.Token).order_by(tables.Token.created_at)
    if not caller.is_admin:
        query = query.filter_by(owner=caller.name)
    with service.database.reading() as session:
        return Tokens.model_validate({"items": session.scalars(query).all()})


@router.post("/tokens", status_code=201)
def create_token(service: Service, caller: Caller, new: NewToken) -> CreatedToken:
    """Issue a named token."""
    owner = new.owner or caller.name
    require_owner(caller, owner)
    with service.database.writing() as session:
        token, secret = users.issue_token(session, users.find(session, owner).name, new.name)
        return CreatedToken(**dict(Token.model_validate(token)), token=secret)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(service: Service, caller: Caller, token_id: str) -> None:
    """The token stops working at once."""
    with service.database.writing() as session:
        if (token := session.get(tables.Token, token_id)) is None:
            raise NotFound(f"No token has the id {token_id!r}")
        require_owner(caller, token.owner)
        token.revoked_at = token.revoked_at or now(session)
