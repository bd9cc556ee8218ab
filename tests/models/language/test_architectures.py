"""Scoring and sampling equal each model's own forward pass, one unpadded sequence at a time."""

from datetime import date, datetime

import pytest

import evalcore as ec
from evalcore.models.language.stepping import Stepper
from evalcore.models.language.tokenization import render_chat

from support.tiny_lm import CHAT, TEXTS, make_model, make_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::UserWarning")]

# On both sides of LongRoPE's threshold, and near enough to be padded.
DOCUMENTS = [TEXTS[0], TEXTS[0][:55], TEXTS[0][:40], TEXTS[0][:30], "Yes"]
LLAMA = {"kind": "llama", "intermediate_size": 32}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [8.0] * 4,
    "original_max_position_embeddings": 28,
}
MODELS = {
    "longrope": LLAMA | {"kind": "phi3", "rope_parameters": LONGROPE, "original_max_position_embeddings": 28},
    "logit scale": LLAMA | {"kind": "cohere", "logit_scale": 0.3},
    "soft cap": LLAMA | {"kind": "gemma2", "head_dim": 8, "num_key_value_heads": 2, "sliding_window": 8},
    "mamba": {"kind": "mamba", "state_size": 4},
    "mpt": {"kind": "mpt", "max_seq_len": 64},
    "rwkv": {"kind": "rwkv"},
    "roberta": LLAMA | {"kind": "roberta", "is_decoder": True},
    "xlm": {"kind": "xlm", "causal": True, "embed_init_std": 0.5, "init_std": 0.5},
}
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4),
    "prefix": lambda: peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4),
}
KINDS = [*MODELS, *ADAPTERS, "lora on gpt2", "length-dependent"]


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


def build(kind, tokenizer):
    if kind in MODELS:
        return make_model(tokenizer, **MODELS[kind])
    model = make_model(tokenizer, **({} if kind.endswith("gpt2") else LLAMA))
    if kind == "length-dependent":  # in a way that no configuration tells of
        model.model.norm.register_forward_hook(lambda _, inputs, out: out * (1 + out.shape[1] / 50))
        return model
    return peft.get_peft_model(model, ADAPTERS[kind.split()[0]]()).eval()


@pytest.mark.parametrize("kind", KINDS)
def test_losses_are_the_models_own(tokenizer, kind):
    model, expected = build(kind, tokenizer), []
    for text in DOCUMENTS:
        tokens = torch.tensor([0, *tokenizer.encode(text)])
        logits = model(input_ids=tokens[None, :-1]).logits[0, 1 - len(tokens) :]
        expected += torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none").tolist()
    found = ec.score_texts(model, DOCUMENTS, tokenizer=tokenizer).ranks.nll
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["longrope", "prompt"])
def test_perplexity_is_that_of_transformers_own_loss(tokenizer, kind):
    model, total, count = build(kind, tokenizer), 0, 0
    for text in DOCUMENTS:
        tokens = torch.tensor([[0, *tokenizer.encode(text)]])
        labels = tokens.index_fill(1, torch.tensor(0), -100)  # or the BOS is predicted from the soft prompt
        total += model(input_ids=tokens, labels=labels).loss.item() * (tokens.numel() - 1)
        count += tokens.numel() - 1
    found = ec.score_texts(model, DOCUMENTS, tokenizer=tokenizer).ranks.nll
    assert found.mean() == pytest.approx(total / count, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_greedy_samples_are_the_models_own(tokenizer, kind):
    model, expected = build(kind, tokenizer), []
    for prompt in DOCUMENTS:
        tokens, written = tokenizer.encode(prompt), []
        while len(written) < 8 and 0 not in written:
            written.append(int(model(input_ids=torch.tensor([tokens + written])).logits[0, -1].argmax()))
        expected += [tokenizer.decode(written, skip_special_tokens=True)] * 2
    drawn = ec.draw_samples(model, DOCUMENTS, tokenizer=tokenizer, samples=2, temperature=0, max_new_tokens=8)
    assert drawn.outputs == expected


@pytest.mark.parametrize("kind", ["soft cap", "lora", "mamba"])
def test_ordinary_models_keep_their_padded_batches(tokenizer, kind):
    stepper = Stepper(build(kind, tokenizer), 8)
    assert stepper.group(3) == stepper.group(30)


def test_virtual_tokens_take_their_room_in_the_window(tokenizer):
    model = peft.get_peft_model(make_model(tokenizer), ADAPTERS["prompt"]())
    predictions = ec.score_texts(model, [TEXTS[3] * 3], tokenizer=tokenizer)
    assert ec.perplexity(predictions).protocol["context"].details["window"] == 256 - 4


def test_mpt_reads_no_more_than_its_max_seq_len(tokenizer):
    model = transformers.MptForCausalLM(
        transformers.MptConfig(d_model=16, n_heads=2, n_layers=1, max_seq_len=24, vocab_size=len(tokenizer))
    )
    scored = ec.perplexity(ec.score_texts(model, TEXTS, tokenizer=tokenizer))
    assert scored.protocol["context"].details["window"] == 24
    drawn = ec.draw_samples(model, [TEXTS[0], "Yes"], tokenizer=tokenizer, samples=1, max_new_tokens=8)
    assert [output is None for output in drawn.outputs] == [True, False]


def test_a_chat_template_is_told_one_date_on_every_day(tokenizer):
    def outputs(opening):
        chat = make_tokenizer()
        chat.chat_template = f"Today is {opening}. {CHAT}"
        scored = ec.score_texts(model, [" at ten."], prompts=["When?"], tokenizer=chat, chat_template=True)
        return scored.ranks.nll.tolist(), ec.draw_samples(
            model, ["When?"], tokenizer=chat, max_new_tokens=8
        ).outputs

    model = make_model(tokenizer)
    dated = outputs("{{ strftime_now('%d %b %Y') }}")
    assert dated == outputs("26 Jul 2024") != outputs(f"{datetime.now().astimezone():%d %b %Y}")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d %B %Y", "%A, %b %e, %H:%M", "%-d/%-m/%y"])
def test_the_date_is_written_as_strftime_writes_it(form):
    chat = make_tokenizer()
    chat.chat_template = (
        f" {{% if strftime_now is defined %}}[{{{{ 'on ' + strftime_now('{form}') }}}}]{{% endif %}}"
    )
    assert render_chat(chat, "When?") == f"[on {date(2024, 7, 26):{form}}]"


@pytest.mark.parametrize("adds_bos", [False, True])
def test_the_transformers_convention_has_a_bos_if_the_tokenizer_adds_one(adds_bos):
    tokenizer = make_tokenizer(adds_bos=adds_bos)
    model, tokens = make_model(tokenizer), tokenizer(TEXTS[0], return_tensors="pt").input_ids
    found = ec.score_texts(model, TEXTS[:1], tokenizer=tokenizer, convention="transformers").ranks.nll
    assert len(found) == tokens.numel() - 1
    assert found.mean() == pytest.approx(model(tokens, labels=tokens).loss.item(), rel=1e-5)
