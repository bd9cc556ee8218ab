"""The files of a small suite, and tiny models to run it on."""

import json

from support.tiny_lm import TEXTS

SUITE = """
[[lm]]
data = "notes.jsonl"
window = 16
stride = 8
top-k = [1, 3]
group_column = "book"
split = "test"
protocol = { cleaning = 2 }

[[lm]]
data = "pairs.csv"

[[samples]]
data = "quiz.csv"
draw = 3
temperature = 0.8
top_k = 20
max_new_tokens = 6
stop = ["!"]
prompt = "Be brief."
check = ["right=contains", "vowel=regex:[aeiou]", "python:checks.py:is_short"]
higher_is_better = "vowel"
k = 2
diversity = true
"""
#: The same, as `evalcore score` takes it.
COMMANDS = [
    "lm MODEL notes.jsonl --window 16 --stride 8 --top-k 1 --top-k 3 --group-column book --split test "
    "--protocol cleaning=2",
    "lm MODEL pairs.csv",
    "samples quiz.csv --model MODEL --draw 3 --temperature 0.8 --top-k 20 --max-new-tokens 6 --stop ! "
    "--prompt 'Be brief.' --check right=contains --check 'vowel=regex:[aeiou]' "
    "--check python:checks.py:is_short --higher-is-better vowel -k 2 --diversity",
]


def write_suite(folder):
    rows = (json.dumps({"text": text, "book": f"book {row % 3}"}) for row, text in enumerate(TEXTS))
    files = {
        "suite.toml": SUITE,
        "notes.jsonl": "\n".join(rows),
        "pairs.csv": "prompt,completion\nThe ferry ,leaves at ten\nLe caf,é ouvre\nRinse the, rice\n",
        "quiz.csv": "prompt_id,prompt,expected\na,The ferry leaves at,ten\nb,Rinse the,rice\nc,Or is,a | b\n",
        "checks.py": "def is_short(output):\n    return len(output) < 8\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder / "suite.toml"
