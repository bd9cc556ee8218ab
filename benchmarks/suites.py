"""`evalcore run` beside the `evalcore score` commands that it stands for, each in a new process."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import heading, measure_in_turn, show, target
from evalcore._util.files import sample_runs_folder

MODEL = "distilbert/distilgpt2"
_DATA = sample_runs_folder() / "data" / "language"
_TEXTS, _PROMPTS = (shlex.quote(str(_DATA / name)) for name in ("held-out.jsonl", "cloze.csv"))
_APART = (
    f"score lm {MODEL} {_TEXTS} --id-column id --slice-column topic --window 256",
    f"score samples {_PROMPTS} --model {MODEL} --draw 1 --temperature 0 --max-new-tokens 12 "
    "--check correct=contains",
)


def _values(*commands: str) -> dict[str, float]:
    """With a new store and an empty cache, so that nothing is skipped."""
    found: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        settings = {"EVALCORE_HOME": folder, "MLFLOW_TRACKING_URI": str(Path(folder) / "mlflow.db")}
        for command in commands:
            arguments = [sys.executable, "-m", "evalcore", *shlex.split(command), "--json"]
            done = subprocess.run(arguments, env=os.environ | settings, capture_output=True, check=True)
            document = json.loads(done.stdout)
            for run in document.get("runs", [document]):
                found |= {result["metric"]: result["value"] for result in run["results"]}
    return found


def main() -> None:
    heading(f"The laptop suite on {MODEL}")
    suite, apart = measure_in_turn(
        partial(_values, f"run laptop {MODEL}"), partial(_values, *_APART), rounds=3
    )
    assert suite.value == apart.value, (suite.value, apart.value)
    show("evalcore run", suite)
    show("evalcore score lm, and then score samples", apart)
    target("times as fast, with equal values", apart.seconds / suite.seconds, at_least=1)


if __name__ == "__main__":
    main()
