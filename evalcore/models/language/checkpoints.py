"""Reading a language model, or a PEFT adapter with its base, from safetensors files."""

import json
from pathlib import Path
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.models.language.refusals import auto_class, quantization_method
from evalcore.models.loading import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    first_line,
    loading_quietly,
    model_source,
    require_adapter_weights,
    require_peft,
    require_transformers,
    require_weights,
)

_LANGUAGE_TASKS = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")


def read_checkpoint(source: str, *, revision: str | None, dtype: str, trust: bool) -> tuple[Any, Any]:
    """The model, on the CPU, and its tokenizer. `trust` lets Python files that come with them run."""
    if adapter := _file(source, ADAPTER_CONFIG, revision):
        return _read_adapter(source, adapter, revision, dtype, trust)
    return _read_model(source, revision, dtype, trust), _read_tokenizer(source, revision, trust)


def _file(source: str, name: str, revision: str | None) -> Path | None:
    """A file of a folder or of a model on the hub. If the hub is out of reach, loading the model says so."""
    with loading_quietly(source):
        found = require_transformers().utils.cached_file(
            source,
            name,
            revision=revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
    return Path(found) if found else None


def _read_model(source: str, revision: str | None, dtype: str, trust: bool) -> Any:
    options = {"revision": revision, "trust_remote_code": trust}
    with loading_quietly(source):
        config = require_transformers().AutoConfig.from_pretrained(source, **options)
        auto, method = auto_class(config, source), quantization_method(config)
        try:
            model, report = auto.from_pretrained(
                source, dtype=dtype, use_safetensors=True, output_loading_info=True, **options
            )
        except Exception as error:  # each method fails in its own way without its library or its device
            if not method:
                raise
            raise EvalcoreError(
                f"{source!r} is quantised with {method}, and cannot be loaded here: {first_line(error)}"
            ) from error
    require_weights(source, report["missing_keys"], kind="a language model")
    return model


def _read_tokenizer(source: str, revision: str | None, trust: bool) -> Any:
    with loading_quietly(source):
        tokenizer = require_transformers().AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=trust
        )
    # Without files, transformers makes one of special tokens and at most a space.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise EvalcoreError(f"{source!r} has no tokenizer. Save one there with tokenizer.save_pretrained.")
    return tokenizer


def _read_adapter(source: str, file: Path, revision: str | None, dtype: str, trust: bool) -> tuple[Any, Any]:
    peft = require_peft(source)
    with loading_quietly(source):
        settings = dict(json.loads(file.read_text("utf-8")))
    if (task := settings.get("task_type")) not in _LANGUAGE_TASKS:
        raise EvalcoreError(f"{source!r} is an adapter for {task}, and not for a language model.")
    if settings.get("peft_type") == "XLORA":
        raise EvalcoreError(f"{source!r} is an X-LoRA, which loads other adapters. Pass the model in memory.")
    require_adapter_weights(source, found=_file(source, ADAPTER_WEIGHTS, revision) is not None)
    named, base_revision = settings.get("base_model_name_or_path"), settings.get("revision")
    advice = f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to the base's hub name or folder."
    if not named:
        raise EvalcoreError(f"The adapter {source!r} does not name its base model. {advice}")
    try:
        base = model_source(named)
        if _file(base, ADAPTER_CONFIG, base_revision):
            raise EvalcoreError(f"{base!r} holds an adapter itself.")
        model = _read_model(base, base_revision, dtype, trust)
    except EvalcoreError as error:
        raise EvalcoreError(
            f"The base model of the adapter {source!r} cannot be used. {str(error).rstrip('.')}. {advice}"
        ) from error
    own = any(_file(source, name, revision) for name in ("tokenizer_config.json", "tokenizer.json"))
    tokenizer = _read_tokenizer(source if own else base, revision if own else base_revision, trust)
    with loading_quietly(source):
        _fit_vocabulary(model, file.with_name(ADAPTER_WEIGHTS))
        folder, options = str(file.parent), {"torch_device": "cpu", "strict_adapter_check": "ignore"}
        misfit = f"The adapter {source!r} does not fit its base {base!r}"
        try:
            model = peft.PeftModel.from_pretrained(model, folder, **options)
            report = model.load_adapter(folder, model.active_adapter, **options)  # only this one reports
        except (RuntimeError, ValueError) as error:
            raise EvalcoreError(f"{misfit}: {' '.join(str(error).split()):.240}") from error
    require_weights(source, report.missing_keys, kind="its adapter")
    # peft saves resized embeddings a second time, under a name that it does not read back.
    if unused := [key for key in report.unexpected_keys if ".modules_to_save." not in key]:
        raise EvalcoreError(f"{misfit}, which has no place for its {min(unused)!r}.")
    return model, tokenizer


def _fit_vocabulary(model: Any, weights: Path) -> None:
    """An adapter that was trained with added tokens brings whole embeddings, of their new size."""
    from safetensors import safe_open

    def saved_rows(layer: Any) -> int | None:
        name = next((name for name, module in model.named_modules() if module is layer), "")
        keys = {f"base_model.model.{name}{part}.weight" for part in ("", ".base_layer")} & {*file.keys()}
        return file.get_slice(min(keys)).get_shape()[0] if keys else None

    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    with safe_open(weights, "pt") as file:
        rows, head_rows = saved_rows(embeddings), saved_rows(head)
    # Unless both layers are then filled, some of the new rows would stay random.
    if rows and rows != len(embeddings.weight) and (head_rows or head.weight is embeddings.weight):
        model.resize_token_embeddings(rows, mean_resizing=False)
