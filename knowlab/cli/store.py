"""The operator's commands on the object store. They act on the servers that the shell names."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from knowlab.cli.hosting import PANEL, host_settings
from knowlab.cli.output import AsJson, Yes, print_records, say

if TYPE_CHECKING:
    from knowlab.core.store.database import Database
    from knowlab.core.store.objects import Objects

app = typer.Typer()
store = typer.Typer(help="Which databases use the object store.", no_args_is_help=True)
app.add_typer(store, name="store", rich_help_panel=PANEL)


def _servers() -> tuple["Database", "Objects"]:
    from knowlab.core.store.database import Database
    from knowlab.core.store.objects import objects_of
    from knowlab.core.store.schema import require_current_schema

    settings = host_settings()
    require_current_schema(database := Database(settings))
    return database, objects_of(settings)


@store.command()
def databases(as_json: AsJson = False) -> None:
    """List the databases whose objects the store keeps: this one, its originals and its copies."""
    from knowlab.core.store import ownership

    records = [
        {
            "name": note.name,
            "is_this_one": index == 0,
            "place": note.place,
            "last_seen": f"{datetime.fromtimestamp(note.seen_at, UTC):%FT%TZ}"
            if note.seen_at
            else None,
        }
        for index, note in enumerate(ownership.databases(*_servers()))
    ]
    print_records(records, *records[0], as_json=as_json)


@store.command()
def forget(
    names: Annotated[
        list[str] | None, typer.Argument(help="From `store databases`. Left out, all the others.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Say that other databases are gone for good, which frees what only they need."""
    from knowlab.core.store import artifacts, ownership

    database, objects = _servers()
    names = names or [note.name for note in ownership.databases(database, objects)[1:]]
    if names and not yes:
        question = f"Remove the objects that only {', '.join(names)} need, for good?"
        typer.confirm(question, abort=True, err=True)
    ownership.forget(database, objects, names)
    artifacts.schedule_sweep_of_store(database, objects)
    say(f"Forgot {len(names)} database(s). The service frees the space while it runs.")


@store.command()
def adopt(yes: Yes = False) -> None:
    """Make this store the database's, when its own is lost. Runs keep their numbers."""
    from knowlab.core.store import ownership

    database, objects = _servers()
    if not yes:
        question = f"Use {objects} from now on, and do without the files that it lacks?"
        typer.confirm(question, abort=True, err=True)
    ownership.bind(database, objects, by_force=True)
    say(f"The database's store is {objects}.")
