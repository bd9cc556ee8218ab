"""A real server, against the same weights in transformers."""

import json
from collections import Counter

import pytest
from scipy import stats

import evalcore as ec
from evalcore.errors import EvalcoreError
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.served.usage import usage_results

from support.llama_server import CHAT_MODEL, llama_server, require_llama_server, write_gguf

pytestmark = pytest.mark.models

PROMPTS = ["What is the capital of France?", "Name a primary colour."]


@pytest.fixture(scope="module")
def lm():
    from evalcore.models.language.causal_lm import load_causal_lm

    require_llama_server()
    return load_causal_lm(CHAT_MODEL, device="cpu")


@pytest.fixture(scope="module")
def url(lm, tmp_path_factory):
    file = write_gguf(lm.model, lm.tokenizer, tmp_path_factory.mktemp("gguf") / "model.gguf")
    # None of these defaults may apply.
    with llama_server(file, "--top-k", 1, "--repeat-penalty", 2, "--min-p", 0.9) as url:
        yield url
    file.unlink()


@pytest.mark.parametrize(
    "options",
    [{"system_prompt": "Be brief."}, {"chat_template": False, "stop": " is"}],
    ids=["chat", "plain"],
)
def test_greedy_samples_and_their_conditions_are_the_local_models(lm, url, options):
    endpoint = Endpoint("served", base_url=url)
    local, served = (
        ec.draw_samples(model, PROMPTS, samples=1, temperature=0, max_new_tokens=8, **options)
        for model in (lm, endpoint)
    )
    assert served.outputs == local.outputs
    assert served.conditions | {"model": None} == local.conditions | {"model": None}
    assert served.conditions["model"].details["known_by"] == "log-probabilities"


def test_samples_follow_the_models_own_probabilities_and_tokens_are_counted(lm, url):
    import torch

    tokens = lm.tokenizer("My favourite animal is the", return_tensors="pt").input_ids
    with torch.inference_mode():
        top = (lm.model(tokens).logits[0, -1] / 0.5).softmax(0).topk(3)
    options = {"samples": 80, "temperature": 0.5, "max_new_tokens": 1, "chat_template": False}
    samples = ec.draw_samples(Endpoint("served", base_url=url), ["My favourite animal is the"], **options)
    counts = Counter(samples.outputs)
    seen = [counts[lm.tokenizer.decode([token])] for token in top.indices.tolist()]
    expected = [80 * share for share in top.values.tolist()]
    assert stats.chisquare([*seen, 80 - sum(seen)], [*expected, 80 - sum(expected)]).pvalue > 0.001
    assert [result.value for result in usage_results(samples)[:2]] == [tokens.shape[1], 1]


def test_a_prompt_that_leaves_no_room_is_a_failed_sample(url):
    prompts = ["Hello", 600 * " one", 508 * " one"]
    samples = ec.draw_samples(
        Endpoint("served", base_url=url),
        prompts,
        samples=1,
        temperature=0,
        max_new_tokens=8,
        chat_template=False,
    )
    assert [output is None for output in samples.outputs] == [False, True, True]


def test_each_tokens_loss_is_the_local_models(lm, url):
    texts = ["Paris is 你好 🦩.", "", "Bread needs flour and salt.<|im_end|> zygote"]
    served = ec.score_texts(Endpoint("served", base_url=url, tokenizer=CHAT_MODEL), texts, window=8)
    local = ec.score_texts(lm, texts, window=8)
    # The server keeps its keys and values in float16.
    assert served.ranks.nll == pytest.approx(local.ranks.nll, abs=0.03)
    assert ec.perplexity(served).protocol == ec.perplexity(local).protocol
    with pytest.raises(EvalcoreError, match="needs the model's tokenizer"):
        ec.score_texts(Endpoint("served", base_url=url), texts)
    with pytest.raises(EvalcoreError, match="do not belong together"):
        ec.score_texts(Endpoint("served", base_url=url, tokenizer="openai-community/gpt2"), texts)


def test_a_restart_keeps_the_identity_unless_the_weights_moved(lm, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    config = type(lm.model.config)(**lm.model.config.to_dict() | {"num_hidden_layers": 1})
    torch.manual_seed(0)
    model, identities = AutoModelForCausalLM.from_config(config), []
    for scale in (1, 1, 1.001):
        model.model.norm.weight.data *= scale
        file = write_gguf(model, lm.tokenizer, tmp_path / "model.gguf", chats=False)
        with llama_server(file) as url:
            endpoint = Endpoint("served", base_url=url)
            identities.append(endpoint.identity)
            # It would use a template of its own in place of the one that the model lacks.
            with pytest.raises(EvalcoreError, match="has no chat template"):
                ec.draw_samples(endpoint, PROMPTS, chat_template=True)
    file.unlink()
    assert identities[0] == identities[1] != identities[2]


def test_a_served_model_is_measured_like_its_local_baseline(lm, url, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.csv").write_text("text\nThe tide turns at noon.\nIt rained all day.\n")
    (tmp_path / "quiz.csv").write_text(f"prompt,expected\n{PROMPTS[0]},Paris\n{PROMPTS[1]},teal\n")
    (tmp_path / "suite.toml").write_text(
        '[[lm]]\ndata = "texts.csv"\n'
        '[[samples]]\ndata = "quiz.csv"\ntemperature = 0\nmax_new_tokens = 8\ncheck = "contains"'
    )
    assert cli("run", "suite.toml", CHAT_MODEL, "--name", "local").exit_code == 0
    done = cli("run", "--like", "local", "served", "--base-url", url, "--served-tokenizer", CHAT_MODEL)
    assert (done.exit_code, "A served model gives no top-k accuracy" in done.stdout) == (0, True)
    cells = json.loads(cli("compare", "local", "served", "--format", "json").stdout)["cells"]
    shared = {cell["metric"]: cell for cell in cells if cell["verdict"] == "comparable"}
    assert list(shared) == ["perplexity", "bits_per_byte", "word_perplexity", "contains_answer_rate"]
    assert [each["value"] / each["baseline_value"] for each in shared.values()] == pytest.approx(
        [1] * 4, rel=0.01
    )
    (row,) = json.loads(cli("report", "--format", "json").stdout)["candidates"]
    assert (row["command"], "a served model cannot give" in row["next_step"]) == ("", True)
