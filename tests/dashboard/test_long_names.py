"""A name of 5,000 characters, which SQLite and folders let in, leaves room for everything else."""

import sqlite3
from contextlib import closing

from playwright.sync_api import expect

import evalcore as ec
from evalcore.tracking.reviews import pin_baseline

from support import measured
from support.browser import dashboard, settled


def test_a_very_long_name_leaves_the_other_runs_on_the_first_screen(page, tmp_path):
    database, name = tmp_path / "mlflow.db", "W" * 5000
    base, other, long = (
        ec.log(measured.rate(chance=chance, direction="higher"), model=model, tracking_uri=database)
        for model, chance in (("base", 0.3), ("other", 0.5), (name, 0.8))
    )
    pin_baseline(ec.Catalog(database).run(base).experiment, base, tracking_uri=database)
    with closing(sqlite3.connect(database)) as store, store:
        store.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [name, long])
        store.execute("UPDATE tags SET value = ? WHERE key = 'mlflow.runName' AND run_uuid = ?", [name, long])
    cell = f'td[data-run="{other}"] .ec-value'
    wanted = {
        "": f'tr[data-run="{other}"] .ec-standing',
        "compare": cell,
        "compare?transpose=1": cell,
        "leaderboard": f'.board a[href*="{other}"]',
        f"run?run={long}": ".results",
    }
    with dashboard("ui", "--tracking-uri", database) as address:
        for link, selector in wanted.items():
            page.goto(f"{address}/{link}")
            settled(page)
            expect(page.locator(selector).first).to_be_in_viewport(timeout=20_000)
