"""Drains a table on all workers, cycle after cycle. Try it with: steadybeat up examples/drain.py examples/drain.yaml

Each cycle maps the shops that have unbilled orders, and each shop maps pages of its orders. The table is in a SQLite
file, filled with made-up orders at the first run. Watch it shrink with: steadybeat runs drain
"""

import sqlite3
from contextlib import closing, contextmanager

from pydantic import BaseModel, Field

from steadybeat import Executor


class DrainOrders(Executor):
    type = "drain-orders"
    name = "Bill waiting orders (make-believe)"

    class Settings(BaseModel):
        database: str = "orders.sqlite3"
        sample_orders: int = Field(default=20_000, ge=0, description="How many orders a new database starts with")
        page_size: int = Field(default=100, ge=1)
        pages_per_shop: int = Field(default=10, ge=1, description="Bounds a cycle; the rest waits for the next")

    def do_execute(self, run):
        with orders(run) as db:
            fill_if_new(db, run.settings.sample_orders)
            waiting = db.execute("SELECT DISTINCT shop FROM orders WHERE NOT billed")
            run.map("shops", (shop for (shop,) in waiting))  # With nothing to map, the cycle simply succeeds.

    def shops(self, run, shop):
        most = run.settings.page_size * run.settings.pages_per_shop
        with orders(run) as db:
            ids = db.execute("SELECT id FROM orders WHERE NOT billed AND shop = ? ORDER BY id LIMIT ?", (shop, most))
            # A page is a range of keys. Offsets would shift as other pages are billed.
            pages = iter(lambda: ids.fetchmany(run.settings.page_size), [])
            run.map("pages", ({"shop": shop, "first": page[0][0], "last": page[-1][0]} for page in pages))

    def pages(self, run, page):
        # A page may be tried again after a crash; "NOT billed" keeps that from billing an order twice.
        bill = "UPDATE orders SET billed = billed + 1 WHERE NOT billed AND shop = :shop AND id BETWEEN :first AND :last"
        with orders(run) as db:
            return db.execute(bill, page).rowcount

    def reduce(self, run, results):
        billed = sum(result.output for result in results if result.level == "pages" and result.status == "succeeded")
        with orders(run) as db:
            [(left,)] = db.execute("SELECT count(*) FROM orders WHERE NOT billed")
        return {"billed": billed, "left": left}


@contextmanager
def orders(run):
    """A connection that commits at the end of the block."""
    with closing(sqlite3.connect(run.settings.database, timeout=30)) as db, db:
        yield db


def fill_if_new(db, count):
    db.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, shop TEXT, billed INTEGER DEFAULT 0)")
    if not db.execute("SELECT 1 FROM orders").fetchone():
        shops = ("berlin", "lagos", "osaka")
        db.executemany("INSERT INTO orders (shop) VALUES (?)", ([shops[n % len(shops)]] for n in range(count)))
