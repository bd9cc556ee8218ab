"""The Streamlit app: pages and widgets only. Every number, verdict and query comes from evalcore.

It installs as `evalcore.dashboard`, and is plain `dashboard` in a checkout, so its own imports are relative.
"""

from pathlib import Path

#: Holds `.streamlit/` and `sample_runs/`: the checkout, or else the installed `evalcore` package.
ROOT = Path(__file__).resolve().parents[1]
