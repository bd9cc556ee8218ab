"""A model's fingerprint moves with all that moves its outputs, and with nothing else."""

import json
from dataclasses import replace

import pytest

import evalcore as ec
from evalcore.comparison.settings import same_setting
from evalcore.models.language.causal_lm import identified, load_causal_lm
from evalcore.protocol import Scheme

from support.tiny_lm import make_model, make_tokenizer

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


def llama(tokenizer, **settings):
    return make_model(tokenizer, kind="llama", intermediate_size=32, **settings)


def setting(model, tokenizer):
    return identified(model, tokenizer, name="net").setting


def swap_layers(model):
    model.model.layers = model.model.layers[::-1]


def swap_keys_and_values(model):
    attention = model.model.layers[0].self_attn
    attention.k_proj, attention.v_proj = attention.v_proj, attention.k_proj


@pytest.mark.parametrize(
    "change",
    [
        swap_layers,
        swap_keys_and_values,
        lambda model: model.model.norm.register_buffer("scales", torch.ones(3, dtype=torch.int8)),
        lambda model: model.model.rotary_emb.inv_freq.mul_(2),
        {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}},
        {"rms_norm_eps": 0.1},
        {"hidden_act": "gelu"},
    ],
)
def test_the_same_parameters_can_be_another_model_and_still_match_a_stored_one(tokenizer, change):
    changed = llama(tokenizer, **change) if isinstance(change, dict) else llama(tokenizer)
    if callable(change):
        change(changed)
    before, after = setting(llama(tokenizer), tokenizer), setting(changed, tokenizer)
    assert not same_setting(before, after)
    stored = replace(before, label="old", fingerprints=(before.fingerprint(Scheme.CONTENT),))
    assert same_setting(stored, before)
    assert same_setting(stored, after)


@pytest.mark.filterwarnings("ignore")
def test_packed_quantised_weights_count(tokenizer):
    def quantised(scale):
        model = llama(tokenizer)
        model.model.layers[1].mlp.up_proj.weight.data *= scale
        return setting(torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}), tokenizer)

    assert quantised(1).fingerprint(Scheme.CONTENT) == quantised(2).fingerprint(Scheme.CONTENT)
    assert same_setting(quantised(1), quantised(1))
    assert not same_setting(quantised(1), quantised(2))


def test_an_adapters_strength_and_whether_it_is_on_count(tokenizer):
    peft = pytest.importorskip("peft")
    weak, strong = (
        peft.get_peft_model(llama(tokenizer), peft.LoraConfig(lora_alpha=alpha, init_lora_weights=False))
        for alpha in (8, 16)
    )
    on = setting(weak, tokenizer)
    assert not same_setting(on, setting(strong, tokenizer))
    with weak.disable_adapter():
        assert not same_setting(on, setting(weak, tokenizer))
    assert same_setting(on, setting(weak, tokenizer))


def test_the_path_the_version_and_settings_without_effect_do_not_count(tokenizer, tmp_path):
    model = llama(tokenizer, rope_parameters={"rope_type": "default", "rope_theta": 500.0})
    expected = setting(model, tokenizer).fingerprints
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert load_causal_lm(tmp_path).setting.fingerprints == expected
    # As transformers 4 wrote it: with RoPE's base apart, and without what it did not know of.
    config = json.loads((tmp_path / "config.json").read_text())
    for name in ("rope_parameters", "head_dim", "mlp_bias"):
        del config[name]
    config |= {"rope_theta": 500, "transformers_version": "4.31.0", "use_cache": False, "trained_by": "me"}
    (tmp_path / "config.json").write_text(json.dumps(config | {"attention_dropout": 0.5, "pad_token_id": 3}))
    assert load_causal_lm(tmp_path).setting.fingerprints == expected
    model.model.final_norm = model.model._modules.pop("norm")
    model.model._modules["embed_tokens"] = model.model._modules.pop("embed_tokens")
    assert setting(model, tokenizer).fingerprints == expected


def test_running_a_model_does_not_change_it(tokenizer):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    model = llama(
        tokenizer, rope_parameters=rope | {"rope_theta": 1e4, "original_max_position_embeddings": 8}
    )
    before = ec.score_texts(model, ["long enough to pass eight tokens"], tokenizer=tokenizer).setup.model
    assert setting(model, tokenizer).fingerprints == before.fingerprints


def test_a_published_models_fingerprints_never_change():
    """Stored results hold them. The second is as the first release wrote it."""
    assert load_causal_lm("EleutherAI/pythia-14m").setting.fingerprints == (
        "model/1:340afa0b870aab85",
        "content/1:0746cfbfcc46c403",
    )
