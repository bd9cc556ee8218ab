"""Reaching a store: its address, MLflow's client, its database and its artifacts."""
