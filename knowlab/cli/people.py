"""Commands on people, tokens and the pool."""

from typing import Annotated

import typer

from knowlab.cli.output import (
    AsJson,
    connect,
    print_json,
    print_records,
    print_runs,
    print_table,
    say,
)
from knowlab.cli.runs import Limit
from knowlab.credentials import forget_login, save_login

app = typer.Typer()
PANEL = "People and the pool"
users = typer.Typer(
    help="Members, their shares and quotas, and their GPU hours.", no_args_is_help=True
)
tokens = typer.Typer(help="Issue, list and revoke tokens.", no_args_is_help=True)
app.add_typer(users, name="users", rich_help_panel=PANEL)
app.add_typer(tokens, name="tokens", rich_help_panel=PANEL)
UserName = Annotated[str, typer.Argument(help="The member's name.")]
FIELDS = ("name", "is_admin", "is_disabled", "share", "quota", "storage_gb")


@app.command(rich_help_panel=PANEL)
def login(
    url: Annotated[str, typer.Argument(help="Such as https://knowlab.example.org.")],
    token: Annotated[
        str, typer.Option(prompt=True, hide_input=True, help="Left out, it is asked for.")
    ],
) -> None:
    """Save a service's URL and your token for later commands."""
    from knowlab.client import Client

    client = Client(url, token)
    name = client.get("/me")["name"]
    save_login(client.url, token)
    say(f"Signed in to {client.url} as {name}.")


@app.command(rich_help_panel=PANEL)
def logout() -> None:
    """Forget the saved login."""
    forget_login()


@app.command(rich_help_panel=PANEL)
def pool(as_json: AsJson = False) -> None:
    """Show who is on which device, and who waits and why."""
    found = connect().get("/pool")
    if as_json:
        print_json(found)
        return
    rows = [
        [
            worker["name"] + (" (draining)" if worker["is_draining"] else ""),
            f"{device['name']}, {device['memory_gb']:.0f} GB, {device['slots']} slot(s)",
            "\n".join(f"{run['owner']}: {run['label']} ({run['id']})" for run in device["runs"])
            or ("in use outside the queue" if device["is_taken"] else "free"),
        ]
        for worker in found["workers"]
        for device in worker["devices"]
    ]
    print_table(["worker", "device", "running"], rows)
    print(f"\n{found['queued']} queued")
    if found["waiting"]:
        print_runs(found["waiting"], "owner")


@app.command(rich_help_panel=PANEL)
def drain(worker: Annotated[str, typer.Argument(help="Its name, from `knowlab pool`.")]) -> None:
    """Have a worker hand its runs back and end. For admins."""
    connect().post(f"/workers/{worker}/drain")
    say(f"{worker} is draining.")


@users.command("list")
def list_users(
    days: Annotated[
        float | None, typer.Option(help="Count use in this many past days only.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List members, with their GPU hours and their storage."""
    found = connect().get("/users", days=days)["items"]
    print_records(found, *FIELDS, "stored_gb", "gpu_hours", "cpu_hours", as_json=as_json)


@users.command()
def add(
    name: UserName,
    admin: Annotated[bool, typer.Option("--admin", help="Make them an admin.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a member, and print their token. For admins."""
    user = connect().post("/users", {"name": name, "is_admin": admin})
    print_json(user) if as_json else print(user["token"])


@users.command("set")
def set_user(
    name: UserName,
    share: Annotated[float | None, typer.Option(help="Their weight in the fair share.")] = None,
    quota: Annotated[int | None, typer.Option(help="Runs at once; -1 is no limit.")] = None,
    storage_gb: Annotated[
        float | None, typer.Option(help="What their runs may store; -1 is no limit.")
    ] = None,
    admin: Annotated[bool | None, typer.Option(help="Their role.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change a member's share, quotas or role. For admins."""
    limits = {"quota": quota, "storage_gb": storage_gb}
    given = {"share": share, "is_admin": admin} | limits
    change = {field: value for field, value in given.items() if value is not None}
    unlimited = {field: None for field, value in limits.items() if value == -1}
    user = connect().request("PATCH", f"/users/{name}", json=change | unlimited).json()
    print_json(user) if as_json else print_records([user], *FIELDS)


@users.command()
def disable(name: UserName, as_json: AsJson = False) -> None:
    """Revoke a member's tokens and cancel their runs. Their results stay. For admins."""
    user = connect().post(f"/users/{name}/disable")
    if as_json:
        print_json(user)
    say(f"Disabled {name}, and cancelled {len(user['cancelled'])} run(s).")


@users.command()
def enable(name: UserName, as_json: AsJson = False) -> None:
    """Let a member back in, and print their new token. For admins."""
    user = connect().post(f"/users/{name}/enable")
    print_json(user) if as_json else print(user["token"])


@app.command(rich_help_panel=PANEL)
def usage(
    name: Annotated[str | None, typer.Argument(help="A member. Left out, it is you.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """Show a member's storage against their quota, and their largest runs."""
    client = connect()
    found = client.get(f"/users/{name or client.get('/me')['name']}/storage")
    found["runs"] = found["runs"][:limit]
    if as_json:
        print_json(found)
        return
    print_records([found], "stored_gb", "expected_gb", "storage_gb")
    print()
    print_records(found["runs"], "id", "label", "state", "stored_gb")


@tokens.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List your tokens; for an admin, everyone's."""
    print_records(
        connect().get("/tokens")["items"],
        "id",
        "owner",
        "name",
        "created_at",
        "revoked_at",
        as_json=as_json,
    )


@tokens.command()
def create(
    name: Annotated[str, typer.Argument(help="What it is for.")],
    owner: Annotated[
        str | None, typer.Option(help="An admin may issue one for someone else.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Issue a token, and print it."""
    token = connect().post("/tokens", {"name": name, "owner": owner})
    print_json(token) if as_json else print(token["token"])


@tokens.command()
def revoke(id: Annotated[str, typer.Argument(help="Its id, from `knowlab tokens list`.")]) -> None:
    """Make a token stop working."""
    connect().request("DELETE", f"/tokens/{id}")
    say(f"Revoked {id}.")
