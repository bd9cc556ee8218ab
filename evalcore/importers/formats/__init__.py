"""One module, or package, a format. Each is found by being here, and has

    def read(file: ResultsFile) -> list[Run] | None

which returns None for a file in another format, and raises EvalcoreError for one of its own without results.
"""
