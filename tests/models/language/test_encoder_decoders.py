"""T5 and BART score completions as their own loss does, and write what their own `generate` writes."""

import pytest

import evalcore as ec
from evalcore.metrics.likelihood.divergence import kl_divergence
from evalcore.models.language.stepping import Stepper

from support.bigrams import verdict
from support.tiny_lm import END, TEXTS, make_model, make_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
pytestmark = pytest.mark.models

PROMPTS = [TEXTS[0], "Rinse the ", "", "Le café", "When?"]
COMPLETIONS = [" at ten.", "rice until it runs clear", "Yes", "図書館", ""]
LAYERS = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
BART = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in LAYERS.items()}
SETTINGS = {
    "t5": {"d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0},
    "bart": BART | {"init_std": 0.5, "max_position_embeddings": 128, "forced_eos_token_id": None},
}


def build(kind, seed=0):
    from tokenizers.processors import TemplateProcessing

    tokenizer = make_tokenizer()
    form = f"{END} $A {END}" if kind == "bart" else f"$A {END}"
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(form, special_tokens=[(END, 0)])
    ends = {"pad_token_id": 1, "eos_token_id": 0, "decoder_start_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=300, d_model=16, **ends, **SETTINGS[kind])
    torch.manual_seed(seed)
    return transformers.AutoModelForSeq2SeqLM.from_config(config).eval(), tokenizer


def own_outputs(model, tokenizer, **cutting):
    """For each completion, the model's output in training, and its labels without the special tokens."""
    for prompt, completion in zip(PROMPTS[:4], COMPLETIONS, strict=False):
        labels = tokenizer(text_target=completion, return_tensors="pt").input_ids
        source = tokenizer(prompt, return_tensors="pt", **cutting).input_ids
        shifted = model.prepare_decoder_input_ids_from_labels(labels)
        with torch.no_grad():
            hidden = labels.masked_fill(labels == 0, -100)
            yield model(input_ids=source, decoder_input_ids=shifted, labels=hidden), labels != 0


def own_totals(*model, **cutting):
    return [output.loss.item() * scored.sum().item() for output, scored in own_outputs(*model, **cutting)] + [
        0
    ]


def score(model, tokenizer=None, **options):
    return ec.score_texts(model, COMPLETIONS, **{"prompts": PROMPTS, "tokenizer": tokenizer, **options})


def totals(predictions):
    return ec.perplexity(predictions).evidence.table()["total"].to_pylist()


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_saved_model_scores_each_completion_as_its_own_loss_does(kind, tmp_path):
    for part in (built := build(kind)):
        part.save_pretrained(tmp_path)
    predictions = score(tmp_path)
    assert totals(predictions) == pytest.approx(own_totals(*built), rel=1e-5)
    assert ec.bits_per_byte(predictions).caption == f"{len(''.join(COMPLETIONS).encode())} bytes"
    texts = ec.perplexity(predictions).evidence.table()["token_texts"].to_pylist()
    assert list(map("".join, texts)) == COMPLETIONS


def test_a_long_prompt_is_cut_as_its_tokenizer_cuts_it_and_the_context_says_so():
    built = build("t5")
    cut = score(*built, window=20)
    assert totals(cut) == pytest.approx(own_totals(*built, truncation=True, max_length=20), rel=1e-5)
    assert verdict(score(*built), cut) == ["context"]
    assert verdict(score(*built), score(*build("bart"), window=100)) == "comparable"


@pytest.mark.parametrize("metric", [ec.perplexity, ec.bits_per_byte])
def test_it_is_never_compared_with_a_causal_model(metric):
    model, tokenizer = build("t5")
    causal = score(make_model(tokenizer), tokenizer, window=128)
    comparison = ec.compare(metric(causal), metric(score(model, tokenizer, window=128)))
    assert "context" in [reason.field for reason in comparison.reasons]
    assert (comparison.verdict, comparison.bridge) == ("incomparable", None)


def test_its_divergence_from_another_encoder_decoder():
    (model, tokenizer), (reference, _) = build("bart"), build("bart", seed=1)
    found, expected = (
        torch.cat([output.logits[scored] for output, scored in own_outputs(side, tokenizer)]).log_softmax(1)
        for side in (model, reference)
    )
    kl = torch.nn.functional.kl_div(found, expected, log_target=True, reduction="batchmean").item()
    assert kl_divergence(score(model, tokenizer, against=reference)).value == pytest.approx(kl, rel=1e-5)


@pytest.mark.parametrize("kind", [*SETTINGS, "t5 lora"])
def test_greedy_samples_are_those_of_generate(kind):
    model, tokenizer = build(kind.split()[0])
    if kind == "bart":
        model.generation_config.forced_bos_token_id = 5
    if kind.endswith("lora"):
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_2_SEQ_LM", init_lora_weights=False))
    opening, expected = 1 + (kind == "bart"), []
    for prompt in PROMPTS:
        source = tokenizer(prompt, return_tensors="pt").input_ids
        written = model.eval().generate(input_ids=source, do_sample=False, max_new_tokens=7 + opening)
        expected += [tokenizer.decode(written[0, opening:], skip_special_tokens=True)] * 2
    drawn = ec.draw_samples(model, PROMPTS, tokenizer=tokenizer, samples=2, temperature=0, max_new_tokens=8)
    assert drawn.outputs == expected
    assert len(set(expected)) > 1
    assert Stepper(model, 8).group(3) == Stepper(model, 8).group(30)


def test_what_it_cannot_score_is_refused():
    model, tokenizer = build("t5")
    refusals = {
        "a completion given a prompt": {"prompts": None},
        "from its start token": {"bos": False},
        "Completion 4 has 9 tokens, .* window of 8": {"window": 8},
        "only one is an encoder-decoder": {"against": make_model(tokenizer)},
    }
    for message, options in refusals.items():
        with pytest.raises(ec.EvalcoreError, match=message):
            score(model, tokenizer, **options)
