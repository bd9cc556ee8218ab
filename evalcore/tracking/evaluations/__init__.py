"""The rows that `mlflow.genai.evaluate` and `mlflow.models.evaluate` leave in a store, as evidence."""
