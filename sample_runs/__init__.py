"""The scripts that make the demo's runs, by running real models."""
