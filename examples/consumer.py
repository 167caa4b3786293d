#!/usr/bin/python3
"""Prints a subscription's changes as they come, as one JSON event a line.

A window is purged only after its events have been printed, so a crash may repeat events but loses
none. Work done in this database, in the window's transaction, would happen exactly once.
"""

import argparse
import select
import sys
import threading

import psycopg
from psycopg import sql
from psycopg.rows import TupleRow

WINDOW_ROWS = 10_000

Connection = psycopg.Connection[TupleRow]


def listen(db: Connection, subscription: str) -> threading.Event:
    """Returns a flag that is set whenever a notification of new changes has been read."""
    row = db.execute(
        "SELECT channel FROM cdc_monitor.subscriptions WHERE subscription_name = %s", [subscription]
    ).fetchone()
    if row is None:
        sys.exit(f"there is no subscription {subscription}")
    notified = threading.Event()
    db.add_notify_handler(lambda _: notified.set())
    db.execute(sql.SQL("LISTEN {}").format(sql.Identifier(row[0])))
    return notified


def consume_window(db: Connection, subscription: str) -> tuple[bool, int]:
    """Prints the next window. Returns whether there was one, and the number of its events."""
    with db.transaction():
        [(moved,)] = db.execute(
            "SELECT cdc_subscribe.extend_window(quote_ident(%s), max_rows => %s)",
            [subscription, WINDOW_ROWS],
        )
        # As text, since Python's JSON parser would round numbers to floats.
        events = db.execute(
            "SELECT event::text FROM cdc_subscribe.window_events(quote_ident(%s)) AS event",
            [subscription],
        ).fetchall()
        for (event,) in events:
            print(event)
        sys.stdout.flush()
        db.execute("SELECT cdc_subscribe.purge_window(quote_ident(%s))", [subscription])
    return moved, len(events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subscription")
    parser.add_argument("--dsn", default="", help="a connection string; by default PGHOST and so on")
    parser.add_argument(
        "--stop-after", type=int, metavar="N", help="stop after the window that has the Nth event"
    )
    arguments = parser.parse_args()

    with psycopg.connect(arguments.dsn, autocommit=True) as db:
        # Listen first, so that no change falls between reading and waiting.
        notified = listen(db, arguments.subscription)
        total = 0
        while True:
            notified.clear()
            moved, events = consume_window(db, arguments.subscription)
            total += events
            if arguments.stop_after is not None and total >= arguments.stop_after:
                return
            if not moved and not notified.is_set():
                select.select([db], [], [])


if __name__ == "__main__":
    main()
