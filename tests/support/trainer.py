"""A sweep that transformers' Trainer really trains and logs, with no word of evalcore."""

import os
from unittest import mock

from support.tiny_lm import TEXTS, make_model, make_tokenizer

_LENGTH = 16


def train(folder, name, *, lr, seed, vocabulary=300, steps=30, experiment="sweep"):
    """Logs to `mlflow.db` in the folder, and gives the Trainer's own record of its evals, by step."""
    import mlflow
    from transformers import Trainer, TrainingArguments

    tokenizer = make_tokenizer(vocabulary)
    tokens = tokenizer(" ".join(TEXTS))["input_ids"]
    windows = (tokens[start : start + _LENGTH] for start in range(len(tokens) - _LENGTH))
    rows = [{"input_ids": window, "labels": window} for window in windows]
    arguments = TrainingArguments(
        output_dir=str(folder / name),
        run_name=name,
        report_to="mlflow",
        learning_rate=lr,
        seed=seed,
        max_steps=steps,
        logging_steps=2,
        eval_strategy="steps",
        eval_steps=10,
        save_strategy="no",
        include_num_input_tokens_seen="all",
        disable_tqdm=True,
        use_cpu=True,
    )
    store = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}", "MLFLOW_EXPERIMENT_NAME": experiment}
    # The callback sets MLflow's address and experiment for the whole process.
    with (
        mock.patch.dict(os.environ, store),
        mock.patch("mlflow.tracking.fluent._active_experiment_id", None),
        mock.patch("mlflow.tracking._tracking_service.utils._tracking_uri", None),
    ):
        trainer = Trainer(
            make_model(tokenizer, seed=seed), arguments, train_dataset=rows[::2], eval_dataset=rows[1::8]
        )
        trainer.train()
        mlflow.end_run()
    return {each["step"]: each["eval_loss"] for each in trainer.state.log_history if "eval_loss" in each}
