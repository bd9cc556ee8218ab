"""What every page shows until the store has a run."""

import streamlit as st

from evalcore.errors import StoreNotFoundError

from ..components import panels
from ..components.links import View
from ..server.site import Site

_FROM_PYTHON = """\
import evalcore as ec

probs = [[0.9, 0.1], [0.3, 0.7], [0.6, 0.4]]
p = ec.Predictions.from_probs(probs, [0, 1, 1], dataset="val")
ec.log(
    ec.perplexity(p),
    ec.top_k_accuracy(p, k=1),
    model="my-first-model",
    tracking_uri={store!r},
)
"""
_FROM_A_TERMINAL = """\
export MLFLOW_TRACKING_URI={store!r}

evalcore score classifier predictions.csv
evalcore score lm distilgpt2 notes.txt
evalcore import lm-eval-results/

# Or look around first, on sample runs
evalcore demo
"""


def show(site: Site, view: View) -> None:
    if not site.is_open and not isinstance(site.failure, StoreNotFoundError):
        panels.heading("The store cannot be read")
        panels.notice(f"{site.failure} This page keeps trying, and opens once it can.", tone="caution")
        return
    store = str(site.address)
    why = f"The store {store} has no runs yet." if site.is_open else f"There is no store at {store} yet."
    panels.heading("Log your first result", f"{why} A result shows here as soon as it is logged.")
    python, terminal = st.columns(2)
    python.subheader("From Python", anchor=False)
    python.code(_FROM_PYTHON.format(store=store), wrap_lines=True)
    terminal.subheader("From a terminal", anchor=False)
    terminal.code(_FROM_A_TERMINAL.format(store=store), language="bash", wrap_lines=True)
