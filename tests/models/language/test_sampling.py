import json
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest
from scipy import stats

import evalcore as ec

pytestmark = pytest.mark.models

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["w1 w2 w3 w4 w5 w6", "w7", "w8 w9 w1"]
SHAPES = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 24},
    "llama": {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
}


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))


def tiny(kind="gpt2"):
    """A real architecture with random weights, over twelve words of which w0 ends a sample."""
    import tokenizers
    import torch
    import transformers

    from evalcore.models.language.causal_lm import identified

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(12)}, "w11"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=12, bos_token_id=0, eos_token_id=0, initializer_range=0.4, **SHAPES[kind]
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    return identified(model, tokenizer, name=kind)


def saved(lm, folder):
    lm.model.save_pretrained(folder)
    lm.tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", SHAPES)
def test_greedy_samples_of_a_padded_batch_equal_generates_one_by_one(kind):
    model, tokenizer, *_ = lm = tiny(kind)
    expected = []
    for prompt in PROMPTS:
        tokens = tokenizer(prompt, return_tensors="pt").input_ids
        written = model.generate(tokens, do_sample=False, max_new_tokens=8, pad_token_id=0)[
            0, tokens.shape[1] :
        ]
        expected += [tokenizer.decode(written, skip_special_tokens=True)] * 2
    assert ec.draw_samples(lm, PROMPTS, samples=2, temperature=0, max_new_tokens=8).outputs == expected


def test_a_model_in_training_is_sampled_without_dropout_and_left_as_it_was():
    model, tokenizer, *_ = lm = tiny()
    expected = ec.draw_samples(lm, PROMPTS, max_new_tokens=8).outputs
    assert ec.draw_samples(model.train(), PROMPTS, tokenizer=tokenizer, max_new_tokens=8).outputs == expected
    assert model.training
    with pytest.raises(ec.EvalcoreError, match="dtype says how to load a model by name"):
        ec.draw_samples(model, PROMPTS, tokenizer=tokenizer, dtype="float16")


@pytest.mark.parametrize("kind", SHAPES)
def test_batching_and_order_change_no_sample(kind):
    together = ec.draw_samples(tiny(kind), PROMPTS, samples=4, max_new_tokens=8).outputs
    apart = ec.draw_samples(tiny(kind), PROMPTS[::-1], samples=4, max_new_tokens=8, batch_size=1).outputs
    assert together == apart[8:] + apart[4:8] + apart[:4]
    assert len(set(together)) > 4
    assert together != ec.draw_samples(tiny(kind), PROMPTS, samples=4, max_new_tokens=8, seed=1).outputs


@pytest.mark.parametrize("options", [{"temperature": 2.0}, {"top_k": 3}, {"top_p": 0.7}])
def test_tokens_are_drawn_with_the_models_probabilities(options):
    model, tokenizer, *_ = lm = tiny()
    logits = model(tokenizer("w7", return_tensors="pt").input_ids).logits[0, -1].detach().double()
    chances, tokens = (logits / options.get("temperature", 1)).softmax(0).sort(descending=True)
    kept = options.get("top_k") or int((chances.cumsum(0) - chances < options.get("top_p", 2)).sum())
    drawn = Counter(
        ec.draw_samples(lm, ["w7"], samples=2000, max_new_tokens=1, batch_size=500, **options).outputs
    )
    seen = [drawn[f"w{token}" if token else ""] for token in tokens[:kept].tolist()]
    assert sum(seen) == 2000
    assert stats.chisquare(seen, (2000 * chances[:kept] / chances[:kept].sum()).numpy()).pvalue > 0.001


def test_an_interrupted_run_resumes(tmp_path):
    def interrupt(task, done, total):
        if done == 6:
            raise KeyboardInterrupt

    options, started_at = {"samples": 4, "max_new_tokens": 4, "batch_size": 3}, []
    folder = saved(tiny(), tmp_path / "model")
    with pytest.raises(KeyboardInterrupt):
        ec.draw_samples(folder, PROMPTS, **options, progress=interrupt)
    (saved_samples,) = (tmp_path / "home").rglob("*.sqlite")
    with closing(sqlite3.connect(saved_samples)) as database, database:
        database.execute("UPDATE outputs SET value = substr(value, 1, 5) WHERE rowid > 3")
    resumed = ec.draw_samples(
        folder, PROMPTS, **options, progress=lambda _, done, total: started_at.append(done)
    )
    assert (started_at[0], resumed.outputs) == (3, ec.draw_samples(tiny(), PROMPTS, **options).outputs)


def test_the_same_weights_in_another_model_are_not_given_the_first_ones_samples(tmp_path):
    def draw(model):
        return ec.draw_samples(model, PROMPTS, temperature=0, max_new_tokens=8).outputs

    lm = tiny()
    first = draw(saved(lm, tmp_path / "model"))
    assert draw(lm) == first
    hook = lm.model.lm_head.register_forward_hook(lambda module, inputs, logits: -logits)
    assert draw(lm) != first
    hook.remove()
    lm.model.config.layer_norm_epsilon = 1000.0
    assert draw(saved(lm, tmp_path / "model")) != first
    lm = tiny()
    lm.model.transformer.h = lm.model.transformer.h[::-1]
    assert draw(saved(lm, tmp_path / "model")) != first


@pytest.mark.parametrize(
    ("plain_option", "chat_option", "changed"),
    [
        (None, None, ["model"]),
        (None, False, ["model"]),
        (False, False, ["model"]),
        (False, True, ["model", "prompt"]),
    ],
)
def test_models_are_prompted_alike_in_their_own_formats_or_in_none(plain_option, chat_option, changed):
    chat = tiny("llama")
    chat.tokenizer.chat_template = "w2 {{ messages[-1].content }} w3"
    results = (
        ec.repetition(ec.draw_samples(lm, PROMPTS, max_new_tokens=4, chat_template=option))
        for lm, option in [(tiny(), plain_option), (chat, chat_option)]
    )
    assert [reason.field for reason in ec.compare(*results).changed] == changed


def test_a_sample_ends_before_a_stop():
    whole, cut = (
        ec.draw_samples(tiny(), PROMPTS, max_new_tokens=8, stop=stop).outputs for stop in ((), "w5")
    )
    assert whole != cut == [text.partition("w5")[0] for text in whole]


def test_a_prompt_that_does_not_fit_and_broken_logits_are_failed_samples():
    lm = tiny()
    samples = ec.draw_samples(lm, ["w1 " * 20, "w1"], samples=2, max_new_tokens=8)
    assert [output is None for output in samples.outputs] == [True, True, False, False]
    assert "2 samples not drawn" in " ".join(samples.notes)
    lm.model.transformer.ln_f.bias.data.fill_(float("nan"))
    assert ec.draw_samples(lm, ["w2"], samples=2, max_new_tokens=8).outputs == [None, None]


def test_the_settings_are_conditions_and_the_seed_is_not():
    def verdict(baseline=None, **changed):
        first, second = (
            ec.repetition(ec.draw_samples(tiny(), PROMPTS, max_new_tokens=4, **options))
            for options in (baseline or {}, changed)
        )
        return ec.compare(first, second).verdict

    assert verdict(system_prompt="w3", seed=5) == "comparable"
    assert verdict(system_prompt="w3", temperature=0.5) == "confounded"
    assert verdict({"temperature": 0}, system_prompt="w3", temperature=0, top_p=0.5) == "comparable"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature must be"),
        ({"chat_template": True}, "gpt2 has no chat template"),
        ({"samples": 0}, "at least 1"),
        ({"expected": ["one"]}, "expected has 1 entries, but there are 3 prompts"),
        ({"max_new_tokens": 24}, "No prompt leaves room"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.draw_samples(tiny(), PROMPTS, **options)


def test_real_samples_go_through_rates_and_diversity(cli, tracking_uri, tmp_path):
    prompts, kept = tmp_path / "quiz.csv", tmp_path / "drawn.jsonl"
    prompts.write_text(
        "prompt,expected\nWhat is the capital of France?,Paris\nInvent a name for a boat.,Zyxwv\n"
    )
    shared = ["--check", "contains", "-k", 2, "--diversity", "--tracking-uri", tracking_uri, "--json"]
    drawing = ["--draw", 4, "--model", SMOL, "--temperature", 0.7, "--max-new-tokens", 12, "--save", kept]
    drawn = json.loads(cli("score", "samples", prompts, *drawing, *shared).stdout)
    outputs = [json.loads(line)["output"] for line in kept.read_text().splitlines()]
    assert all("Paris" in output for output in outputs[:4])
    assert len(set(outputs[4:])) > 1
    values = {result["metric"]: result["value"] for result in drawn["results"]}
    assert values["contains_answer_rate"] == values["pass_at_2"] == 0.5
    assert 0 < values["self_bleu"] < 1
    assert drawn["results"][0]["conditions"]["sampling"] == "max_new_tokens=12, temperature=0.7"
    again = json.loads(cli("score", "samples", kept, *shared).stdout)
    assert {result["metric"]: result["value"] for result in again["results"]} == values


def test_torchruns_processes_share_the_samples_and_the_first_gets_them_all(tmp_path):
    folder, options = saved(tiny(), tmp_path / "model"), {"samples": 3, "max_new_tokens": 6, "batch_size": 2}
    (script := tmp_path / "draw.py").write_text(
        f"""
import json, os, pathlib, evalcore as ec
totals = []
drawn = ec.draw_samples(
    {str(folder)!r}, {PROMPTS}, distributed=True, progress=lambda *told: totals.append(told[2]), **{options}
)
pathlib.Path(os.environ["RANK"] + ".json").write_text(json.dumps([drawn.outputs, totals[-1]]))
"""
    )
    launch = ["--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "--local-addr", "127.0.0.1", script]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    # A model in memory has no cache, so these are drawn afresh.
    assert first == [ec.draw_samples(tiny(), PROMPTS, **options).outputs, 5]
    assert second == [None, 4]
