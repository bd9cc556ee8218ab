"""Adapters by name, models in the middle of training, and models that must be refused."""

import json
import sys

import pytest

import evalcore as ec
from evalcore.models.language.causal_lm import as_causal_lm, load_causal_lm

from support.tiny_lm import TEXTS, make_model, make_tokenizer, token_losses

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::UserWarning")]

LLAMA = {"kind": "llama", "intermediate_size": 32}
SMALL = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 16}
WHISPER = {
    "d_model": 12,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 8,
    "decoder_ffn_dim": 8,
}


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.fixture(scope="module")
def base(tmp_path_factory, tokenizer):
    return save(tmp_path_factory.mktemp("base"), make_model(tokenizer, **LLAMA), tokenizer)


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def edit(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def adapted(base, config=None, *, rows=None, **settings):
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(rows)
    lora = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "init_lora_weights": False, **settings})
    return peft.get_peft_model(model, config or lora).eval()


def nll(model, **options):
    return ec.score_texts(model, TEXTS[:2], **options).ranks.nll


def test_adapters_load_by_name_as_the_models_that_were_saved(base, tokenizer, tmp_path):
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)
    models = [
        adapted(base),
        adapted(base, use_dora=True),
        adapted(base, task_type=None),
        adapted(base, prompt),
    ]
    seen = {load_causal_lm(base).setting.fingerprints}
    for index, model in enumerate(models):
        folder, state = save(tmp_path / f"checkpoint-{index}", model), torch.get_rng_state()
        lm = load_causal_lm(folder)
        assert torch.equal(torch.get_rng_state(), state)
        assert lm.setting.label == folder.name
        assert lm.setting.fingerprints == as_causal_lm(model, tokenizer, {}).setting.fingerprints
        assert nll(lm) == pytest.approx(nll(model, tokenizer=tokenizer), abs=1e-5)
        seen.add(lm.setting.fingerprints)
    assert len(seen) == 1 + len(models)


@pytest.mark.parametrize("settings", [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}])
def test_an_adapter_brings_its_own_tokenizer_and_added_tokens(base, tmp_path, settings):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["ferry"])
    model = adapted(base, rows=304, **settings)
    lm = load_causal_lm(save(tmp_path, model, tokenizer))
    assert lm.setting.fingerprints == as_causal_lm(model, tokenizer, {}).setting.fingerprints
    found = ec.score_texts(lm, TEXTS[:1]).ranks.nll
    assert found == pytest.approx(token_losses(model, [0, *tokenizer.encode(TEXTS[0])]), abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_model_name_or_path": "/no/such/base"}, "base model .* '/no/such/base' does not exist"),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"task_type": "SEQ_CLS"}, "an adapter for SEQ_CLS"),
        ({"r": 3}, "does not fit its base.*size mismatch"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "lacks 4 of its adapter"),
        ({"target_modules": ["q_proj"]}, "does not fit its base.*no place for"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_refused(base, tmp_path, settings, message):
    edit(save(tmp_path, adapted(base)) / "adapter_config.json", **settings)
    with pytest.raises(ec.EvalcoreError, match=message):
        load_causal_lm(tmp_path)


def test_an_adapter_needs_peft_and_safetensors(base, tmp_path, monkeypatch):
    adapted(base).save_pretrained(tmp_path, safe_serialization=False)
    with pytest.raises(ec.EvalcoreError, match="a pickle is never loaded"):
        load_causal_lm(tmp_path)
    save(tmp_path, adapted(base))
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ec.EvalcoreError, match="pip install peft"):
        load_causal_lm(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("BertForMaskedLM", SMALL, "a masked language model"),
        ("GPT2ForSequenceClassification", {"n_embd": 12, "n_layer": 1}, "a classifier"),
        ("BertModel", SMALL, "lacks .* weights|without a language-model head"),
        ("ViTModel", SMALL, "a vision model"),
        ("WhisperForConditionalGeneration", WHISPER, "a speech model"),
        (
            "CLIPModel",
            {"text_config": SMALL, "vision_config": SMALL},
            "multimodal|without a language-model head",
        ),
    ],
)
def test_other_kinds_of_model_are_refused_by_name_and_in_memory(tokenizer, tmp_path, name, settings, message):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings))
    for run in (ec.score_texts, ec.draw_samples):
        for given, options in ((model, {"tokenizer": tokenizer}), (save(tmp_path, model, tokenizer), {})):
            with pytest.raises(ec.EvalcoreError, match=message):
                run(given, ["Yes"], **options)


def test_files_that_cannot_be_read_are_refused(tokenizer, tmp_path):
    model = make_model(tokenizer)
    (gguf := tmp_path / "q4.gguf").write_bytes(b"GGUF")
    torch.save(model.state_dict(), save(tmp_path / "pickled", model.config, tokenizer) / "pytorch_model.bin")
    for method in ("gptq", "home-made"):
        config = save(tmp_path / method, model, tokenizer) / "config.json"
        edit(config, quantization_config={"quant_method": method, "bits": 4})
    refusals = {
        gguf: "GGUF format",
        tmp_path: "GGUF format",
        tmp_path / "pickled": "no safetensors weights. A pickle",
        tmp_path / "gptq": "quantised with gptq.*install",
        tmp_path / "home-made": "quantised with home-made",
        save(tmp_path / "bare", model): "has no tokenizer",
    }
    for path, message in refusals.items():
        with pytest.raises(ec.EvalcoreError, match=message):
            load_causal_lm(path)


def test_weights_that_are_elsewhere_are_refused(tokenizer, tmp_path):
    from torch.distributed.fsdp import fully_shard

    with pytest.raises(ec.EvalcoreError, match="meta device"):
        nll(make_model(tokenizer).to("meta"), tokenizer=tokenizer)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        with pytest.raises(ec.EvalcoreError, match="sharded by FSDP"):
            nll(fully_shard(make_model(tokenizer)), tokenizer=tokenizer)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("way", ["mixed precision", "compiled", "lora"])
def test_a_model_in_a_trainer_scores_as_its_checkpoint_and_trains_on_undisturbed(
    base, tokenizer, tmp_path, way
):
    class Score(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            held = ec.score_texts(trainer.model_wrapped, TEXTS, tokenizer=tokenizer)
            saved = ec.score_texts(tmp_path / f"checkpoint-{state.global_step}", TEXTS)
            ec.draw_samples(trainer.model_wrapped, ["Yes"], tokenizer=tokenizer, max_new_tokens=2)
            assert held.ranks.nll == pytest.approx(saved.ranks.nll, abs=1e-5)
            assert held.setup.model.fingerprints == saved.setup.model.fingerprints
            checked.append(state.global_step)

    tokens, checked, weights = tokenizer.encode(TEXTS[0]), [], []
    for callbacks in ([], [Score()]):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            base, attention_dropout=0.5 * (way != "lora")
        )
        if way == "lora":
            model = adapted(base, lora_dropout=0.5)
        options = (
            {"torch_compile_backend": "eager"} if way == "compiled" else {"gradient_checkpointing": True}
        )
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=2, save_steps=1, bf16=True, use_cpu=True, report_to=[], **options
        )
        data = [{"input_ids": tokens, "labels": tokens}] * 16
        trainer = transformers.Trainer(
            model, arguments, train_dataset=data, processing_class=tokenizer, callbacks=callbacks
        )
        trainer.train()
        weights.append(torch.cat([each.flatten() for each in model.parameters()]))
    assert checked == [1, 2]
    assert torch.equal(*weights)
