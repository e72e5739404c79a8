"""Creating a store's tables, and upgrading them. Each file in ``migrations`` is one format."""

import contextlib
from importlib import resources

from psycopg import errors

from playcall.ports.errors import StoreError
from playcall.snapshot.postgres.link import Connection

SCHEMA_VERSION = 1
_OLDEST_SERVER = 14

# One message, and so one transaction, in which a client that stops cannot keep the others waiting.
_MIGRATE = """
    SELECT pg_advisory_xact_lock(hashtext('playcall'), hashtext('{schema}'));
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN
            CREATE SCHEMA "{schema}";
        END IF;
    END $$;
    CREATE TABLE IF NOT EXISTS playcall_formats (version integer PRIMARY KEY);
    INSERT INTO playcall_formats VALUES ({version});
"""
_TABLES = """
    SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = %s
"""


def prepare(db: Connection, schema: str) -> None:
    """Bring the schema to today's format. One that is not ours is left as it is."""
    if db.info.server_version < _OLDEST_SERVER * 10_000:
        raise StoreError(f"playcall needs Postgres {_OLDEST_SERVER} or later")
    for version in range(_version(db, schema) + 1, SCHEMA_VERSION + 1):
        migration = (resources.files(__package__) / f"migrations/{version}.sql").read_text()
        with contextlib.suppress(errors.UniqueViolation):  # Another process came first.
            db.execute(_MIGRATE.format(schema=schema, version=version) + migration)
        if _version(db, schema) < version:
            raise StoreError(f"it could not be upgraded to format {version}")


def _version(db: Connection, schema: str) -> int:
    tables = {name for (name,) in db.execute(_TABLES, (schema,))}
    if not tables:
        return 0
    if "playcall_formats" not in tables:
        raise StoreError(
            f"the schema {schema} holds another program's tables; name another with ?schema=NAME"
        )
    [(version,)] = db.execute("SELECT max(version) FROM playcall_formats")
    if version > SCHEMA_VERSION:
        raise StoreError(
            f"a newer playcall wrote it (format {version}; this one reads up to {SCHEMA_VERSION}), "
            "so upgrade playcall"
        )
    return int(version)
