"""The demo's runs, in `runs/`, and the scripts that make them by running real models on `data/`."""
