"""Small result files in the layouts that lm-eval and Inspect write."""

import io
import json
import statistics
import struct
import zipfile
import zlib

import pyarrow as pa

from evalcore.importers.reading import read_all

STAMP = "2025-03-01T10-20-30.123456"


def write_json(path, document):
    path.write_text(json.dumps(document), encoding="utf-8")
    return path


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def runs_in(path, **options):
    (reading,) = read_all([path], **options)
    assert reading.runs, reading.reason
    return reading.runs


def reason_for(path, **options):
    (reading,) = read_all([path], **options)
    assert not reading.runs
    return reading.reason


def standard_error(scores):
    return statistics.stdev(scores) / len(scores) ** 0.5


def harness_03(*, arguments="pretrained=lab/net", shots=0, limit=None, version=0):
    return {
        "results": {"cloze": {"ppl": 26.0, "ppl_stderr": 0.9, "acc": 0.38, "acc_stderr": 0.007}},
        "versions": {"cloze": version},
        "config": {"model": "hf-causal", "model_args": arguments, "num_fewshot": shots, "limit": limit},
    }


def harness_04(tasks=None, *, model="lab/net", shots=0, size=None, config=None, **top):
    """`tasks` gives each task's score on every example."""
    tasks = tasks or {"quiz": [1, 0, 1, 1]}
    return {
        "results": {
            name: {"alias": name, "acc,none": statistics.fmean(s), "acc_stderr,none": standard_error(s)}
            for name, s in tasks.items()
        },
        "group_subtasks": {name: [] for name in tasks},
        "configs": {
            name: {
                "task": name,
                "dataset_path": "lab/quizzes",
                "dataset_name": name,
                "test_split": "test",
                "doc_to_text": f"{name}: {{{{question}}}}",
                "doc_to_target": "answer",
                "num_fewshot": shots,
                "output_type": "multiple_choice",
                "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
                **(config or {}),
            }
            for name in tasks
        },
        "versions": dict.fromkeys(tasks, 1.0),
        "n-shot": dict.fromkeys(tasks, shots),
        "n-samples": {name: {"original": size or len(s), "effective": len(s)} for name, s in tasks.items()},
        "config": {
            "model": "hf",
            "model_args": f"pretrained={model}",
            "limit": size and float(max(map(len, tasks.values()))),
        },
        "date": 1740824430.0,
        "max_length": 2048,
        **top,
    }


def harness_samples(scores, *, metric="acc", question="Question", **extra):
    return [
        {
            "doc_id": index,
            "doc": {"question": f"{question} {index}", "answer": 1},
            "target": "1",
            "arguments": {
                f"gen_args_{choice}": {"arg_0": f"{question} {index}", "arg_1": text}
                for choice, text in enumerate([" no", " yes"])
            },
            "resps": [[["-2.0", "False"]], [["-1.0" if score else "-3.0", "False"]]],
            "filtered_resps": [["-2.0", "False"], ["-1.0" if score else "-3.0", "False"]],
            metric: score,
            **extra,
        }
        for index, score in enumerate(scores)
    ]


def inspect_log(
    grades=("C", "I", "C", "C"), *, model="lab/net", size=None, scorer="match", params=None, **spec
):
    """`grades` has a string for each prompt, with a letter for each epoch."""
    means = [statistics.fmean(letter == "C" for letter in letters) for letters in grades]
    total = len(grades) * len(grades[0])
    metrics = {"accuracy": statistics.fmean(means), "stderr": standard_error(means)}
    return {
        "version": 2,
        "status": "success",
        "eval": {
            "run_id": "r1",
            "created": "2025-03-01T10:20:30+01:00",
            "task": "sums",
            "task_version": 0,
            "dataset": {"name": "sums", "samples": size or len(grades)},
            "model": model,
            "config": {"epochs": len(grades[0])},
            **spec,
        },
        "plan": {"steps": [{"solver": "generate", "params": {}}], "config": {}},
        "results": {
            "total_samples": total,
            "completed_samples": total,
            "scores": [
                {
                    "name": scorer,
                    "scorer": scorer,
                    "params": params or {},
                    "metrics": {name: {"name": name, "value": value} for name, value in metrics.items()},
                }
            ],
        },
        "samples": [
            {
                "id": index,
                "epoch": epoch,
                "input": f"What is {index} + 1?",
                "target": str(index + 1),
                "output": {"choices": [{"message": {"content": str(index + (letter == "C"))}}]},
                "scores": {scorer: {"value": letter}},
                "metadata": {"topic": f"t{index % 2}"},
            }
            for index, letters in enumerate(grades, start=1)
            for epoch, letter in enumerate(letters, start=1)
        ],
    }


def write_eval(path, log, *, zstd=False):
    members = {f"samples/{s['id']}_epoch_{s['epoch']}.json": s for s in log.get("samples", [])}
    members["header.json"] = {key: log[key] for key in log.keys() - {"samples", "reductions"}}
    if "reductions" in log:
        members["reductions.json"] = log["reductions"]
    encoded = {name: json.dumps(value).encode() for name, value in members.items()}
    path.write_bytes(zstd_zip(encoded) if zstd else deflate_zip(encoded))
    return path


def deflate_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def zstd_zip(members, *, frame=2**30):
    """Written by the zip specification, in frames of `frame` bytes, which zipfile cannot do."""
    body = directory = b""
    for name, data in members.items():
        packed = b"".join(
            pa.compress(data[start : start + frame], "zstd", asbytes=True)
            for start in range(0, len(data), frame)
        )
        facts = struct.pack(
            "<5H3I2H", 63, 0, 93, 0, 33, zlib.crc32(data), len(packed), len(data), len(name), 0
        )
        directory += b"PK\x01\x02?\0" + facts + struct.pack("<3H2I", 0, 0, 0, 0, len(body)) + name.encode()
        body += b"PK\x03\x04" + facts + name.encode() + packed
    end = struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), len(body), 0)
    return body + directory + b"PK\x05\x06" + end
