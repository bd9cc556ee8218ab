"""What a plain run's names say of it: which metrics follow training, and whether its loss is by token."""

import re
from collections.abc import Collection, Mapping

from evalcore.importers.names import has_word, words_of

_EVAL = r"(eval|evaluation|val|valid|validation|dev|test|heldout|held_out|predict)"
_SPEED = r"per_(s|sec|second)|(tok|tokens|samples|examples|steps|it|img|images)_(s|sec)|throughput|mfu|fps"
#: Speed, cost, progress and the optimiser's state, whichever split they were taken on.
_BOOKKEEPING = (
    r"learning_rate|grad(ient)?s?_norm|gnorm|(weight|param|parameter|update)s?_norm|loss_scale|runtime"
    rf"|{_SPEED}|t?flops|flos|tokens_seen"
    r"|(seen|consumed|trained)_(tokens|samples)|(samples|examples)_seen|global_step|batch_size|elapsed"
    r"|(step|iter|iteration|epoch|batch|data|wall|preparation|compilation)_time|(gpu|cpu|peak)_mem(ory)?"
    r"|mem_(cpu|gpu)"
)
_PROGRESS = re.compile(
    r"((trainer|optim|optimizer|current|num|total|n|eval)_)?"
    r"(epochs?|steps?|iter|iterations?|tokens|time|momentum|weight_decay|lr(_(?!.*(acc|auc|f1|loss)).*)?)"
)
#: What a training loop reports of its batches, and an evaluation might report of its data.
_OF_BATCHES = re.compile(
    r"((total|lm|ce|aux|batch|running|avg|mean|policy|value)_)?loss(_step|_epoch)?"
    r"|mean_token_accuracy|entropy|kl|(rewards|logps|logits|completions|clip_ratio)_.*"
)

#: Keys of a model's config that look like settings of an evaluation. They are defaults or capacities.
_MODEL_CONFIG_KEYS = frozenset(
    """max_length max_new_tokens temperature top_k top_p num_return_sequences guidance_scale window_size
    stride context_length seq_length max_seq_len num_samples add_bos_token""".split()  # noqa: SIM905
)
_CLASSIFIER = re.compile(r"(Sequence|Image|Audio|Video)Classification|MultipleChoice|Regression")
_LANGUAGE_MODEL = re.compile(r"CausalLM|MaskedLM|LMHead|ConditionalGeneration")
_OF_CLASSES = r"f1|mcc|matthews|auc|auroc|precision|recall|pearsonr?|spearmanr?|r?mse|mae"
_CLASS_PARAMS = ("problem_type", "num_labels", "num_classes", "n_classes", "finetuning_task")


def training_logs(keys: Collection[str], stepped: Collection[str]) -> set[str]:
    """Which of a run's metrics are no evaluations. `stepped` are those that were logged at a step.

    >>> sorted(training_logs(["loss", "lr", "acc", "val_acc", "val_loss_epoch", "eval_runtime"], []))
    ['acc', 'eval_runtime', 'loss', 'lr']
    >>> training_logs(["loss", "acc"], [])
    set()
    """
    names = {key: words_of(key) for key in keys}
    of_training = {
        key
        for key, name in names.items()
        if _PROGRESS.fullmatch(name)
        or (has_word(name, "train|training|trn") and not re.match(f"{_EVAL}_", name))
    }
    twins = {found[2] for name in names.values() if (found := re.fullmatch(f"{_EVAL}_(.+)", name))}
    of_batches = {
        key
        for key, name in names.items()
        if _OF_BATCHES.fullmatch(name) and (of_training or key in stepped or name in twins)
    }
    if any(
        names[key] == "loss" for key in of_batches
    ):  # Keras and Trainer give the training split no prefix.
        of_batches |= {key for key, name in names.items() if name in twins}
    return of_training | of_batches | {key for key, name in names.items() if has_word(name, _BOOKKEEPING)}


def is_speed(name: str) -> bool:
    """Whether a metric counts work done in a given time, so that more of it is better.

    >>> is_speed("samples/sec"), is_speed("eval_steps_per_second"), is_speed("sec/step")
    (True, True, False)
    """
    return has_word(name, _SPEED)


def model_config_params(params: Mapping[str, str]) -> Collection[str]:
    """The params to pass over, where transformers logged a model's whole config."""
    return _MODEL_CONFIG_KEYS if "transformers_version" in params or "_name_or_path" in params else ()


def predicts_tokens(params: Mapping[str, str], metrics: Collection[str]) -> bool | None:
    """Whether a run's params show a language model, or else a classifier or regressor. None if neither."""
    architectures = params.get("architectures", "")
    named_classes = "LABEL_0" not in params.get("id2label", "LABEL_0") and params["id2label"] != "None"
    if "TokenClassification" in architectures or params.get("is_encoder_decoder") == "True":
        return True
    if (
        _CLASSIFIER.search(architectures)
        or named_classes
        or any(params.get(name, "None") not in ("None", "") for name in _CLASS_PARAMS)
    ):
        return False
    # An encoder's config is the same under any head, and a masked language model reports an accuracy too.
    if params.get("is_decoder") == "False" and any(has_word(key, _OF_CLASSES) for key in metrics):
        return False
    return True if _LANGUAGE_MODEL.search(architectures) or "vocab_size" in params else None
