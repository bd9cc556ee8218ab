"""Other tools' result files as Runs, with all the protocol that they record and none that they do not.

Each folder here is one tool's importer. It is found by being here, and its `__init__.py` has

    def read(file: ResultsFile) -> list[Run] | None

which returns None for a file in another format, and raises EvalcoreError for one of its own without results.
"""
