"""A tokenizer gains nothing by losing text, and one text is the same however it is cut into tokens."""

import random
import unicodedata
from dataclasses import replace

import pytest

import evalcore as ec
from evalcore.protocol import Scheme

from support.bigrams import pad, predict, verdict
from support.tiny_lm import END, TEXTS, make_model, make_tokenizer

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.models

BY_TEXT = (ec.bits_per_byte, ec.word_perplexity)
REAL = ("distilbert/distilgpt2", "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct")
AWKWARD = [
    *(
        "Cafe\u0301",
        "\U0001f326\ufe0f",
        "\u1100\u1161\u11a8",
        "\u212b",
        "q\u0307\u0323",
        "a\u0323\u0302",
        "ﬁ",
    ),
    *("\U0001f469\u200d\U0001f4bb", "\u0958", "\u0bc6\u0bbe", "図", "\u00a0", "\ufeff", "\ufffd", "\u0344"),
    *(" ", "   ", "\n", "\t", "\r\n", "word", "12", "'s", "\uf900", "\u0627\u0653"),
]


def normalising(normalizer, size=300):
    tokenizer = make_tokenizer(size)
    tokenizer.backend_tokenizer.normalizer = normalizer
    return tokenizer


def few_words():
    vocabulary = {END: 0, "<unk>": 1, "the": 2, "it": 3}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token=END, unk_token="<unk>")


N = tokenizers.normalizers
LOSSY = {
    "unknown words": few_words,
    "lower case": lambda: normalising(N.Lowercase()),
    "no accents": lambda: normalising(N.Sequence([N.NFD(), N.StripAccents()])),
    "single spaces": lambda: normalising(N.Replace(tokenizers.Regex(r"\s+"), " ")),
}


def from_logits(tokenizer, texts=TEXTS, model=0):
    tokens, mask = pad([[0, *tokenizer.encode(text, add_special_tokens=False)] for text in texts])
    options = {"tokenizer": tokenizer, "texts": texts, "attention_mask": mask}
    return predict(tokens, vocabulary=len(tokenizer), model=model, **options)


def from_model(tokenizer, texts=TEXTS, **options):
    return ec.score_texts(make_model(tokenizer), texts, tokenizer=tokenizer, **options)


@pytest.mark.parametrize("entry", [from_logits, from_model])
@pytest.mark.parametrize("kind", LOSSY)
def test_a_tokenizer_that_loses_text_gets_no_claim(kind, entry):
    whole, lossy = entry(make_tokenizer()), entry(LOSSY[kind]())
    for metric in BY_TEXT:
        for sides in ((whole, lossy), (lossy, whole)):
            comparison = ec.compare(*map(metric, sides))
            assert (comparison.verdict, comparison.outcome) == ("incomparable", None)
            assert "the tokenizer loses" in str(comparison.reasons[0])
        assert "too low" in metric(lossy).notes[0]
    bridge = ec.compare(ec.perplexity(whole), ec.perplexity(lossy)).bridge
    assert bridge is None or "that their tokenizers keep alike" in bridge.label


def test_the_loss_is_counted_in_bytes_and_survives_the_store(tracking_uri):
    for name, tokenizer in (("whole", make_tokenizer()), ("lower", LOSSY["lower case"]())):
        predictions = from_logits(tokenizer)
        ec.log(ec.bits_per_byte(predictions), run_name=name, tracking_uri=tracking_uri)
    with ec.Catalog(tracking_uri) as catalog:
        whole, lower = (catalog.run(name).result("bits_per_byte") for name in ("whole", "lower"))
        (reason,) = ec.compare(whole, lower).reasons
    text = "".join(TEXTS)
    assert f"loses {sum(map(str.isupper, text)) / len(text.encode()):.1%} of the text" in reason.value


@pytest.mark.parametrize("count", [len(TEXTS), 3])
def test_the_bridge_leaves_out_the_texts_that_lose_something(count):
    whole, lossy = from_logits(make_tokenizer()), from_logits(LOSSY["no accents"](), TEXTS[:count], model=1)
    kept = [text for text in TEXTS[:count] if "é" not in text]
    expected = ec.bits_per_byte(from_logits(make_tokenizer(), kept, model=1)).value
    for metric in (ec.perplexity, ec.bits_per_byte):
        bridge = ec.compare(metric(whole), metric(lossy)).bridge
        assert (bridge.n, bridge.candidate.value) == (len(kept), pytest.approx(expected))


def test_tokenizers_that_lose_the_same_compare():
    lower = from_logits(normalising(N.Lowercase()))
    assert verdict(lower, from_logits(normalising(N.Lowercase(), 280)), ec.bits_per_byte) == "comparable"
    assert (
        verdict(from_logits(few_words()), from_logits(few_words(), model=1), ec.bits_per_byte) == "comparable"
    )
    assert verdict(lower, from_logits(LOSSY["no accents"]()), ec.bits_per_byte) == ["masking"]


@pytest.mark.parametrize("metric", BY_TEXT)
def test_a_trivial_loss_is_grey_only_where_it_could_explain_a_lead(metric):
    texts = [f"{TEXTS[3] * 3}{number}" for number in range(6)] + ["é"]
    whole, lossy = (metric(from_logits(entry, texts)) for entry in (make_tokenizer(), LOSSY["no accents"]()))
    for factor in (0.8, 1.0001, 1.2):
        comparison = ec.compare(whole, replace(lossy, value=whole.value * factor))
        assert comparison.verdict == "comparable"
        assert "loses a few bytes" in " ".join(comparison.notes)
    assert ec.compare(whole, replace(lossy, value=whole.value * 0.9999)).verdict == "incomparable"


def test_only_a_loss_in_the_scored_text_counts():
    def verdict_of(prompt, completion):
        sides = (make_tokenizer(280), LOSSY["lower case"]())
        return verdict(
            *(from_model(side, [completion], prompts=[prompt]) for side in sides), ec.bits_per_byte
        )

    assert verdict_of("THE FERRY", " leaves at ten") == "comparable"
    assert verdict_of("the ferry", " LEAVES at ten") == ["masking"]


def test_a_tokenizer_without_a_decoder_or_without_offsets_is_judged_by_what_it_keeps():
    class Lowering(transformers.ByT5Tokenizer):
        def _tokenize(self, text):
            return super()._tokenize(text.lower())

    undecoded, baseline = make_tokenizer(280), from_logits(make_tokenizer())
    undecoded.backend_tokenizer.decoder = None
    for tokenizer in (undecoded, transformers.ByT5Tokenizer()):
        assert verdict(baseline, from_logits(tokenizer), ec.bits_per_byte) == "comparable"
    assert verdict(baseline, from_logits(Lowering()), ec.bits_per_byte) == ["masking"]


def test_a_tokenizer_that_is_only_named_is_said_to_be_trusted():
    tokens, mask = pad([[0, *make_tokenizer(280).encode(text)] for text in TEXTS])
    named = predict(tokens, vocabulary=280, texts=TEXTS, attention_mask=mask)
    comparison = ec.compare(ec.bits_per_byte(from_logits(make_tokenizer())), ec.bits_per_byte(named))
    assert "assumed to lose none" in " ".join(comparison.notes)


@pytest.fixture(scope="module")
def real():
    tokenizers = [transformers.AutoTokenizer.from_pretrained(name) for name in REAL]
    return [(make_model(tokenizer), tokenizer) for tokenizer in tokenizers]


def test_awkward_unicode_is_the_same_text_under_real_tokenizers(real):
    rng = random.Random(0)
    texts = ["Cafe\u0301 \U0001f326\ufe0f", *("".join(rng.choices(AWKWARD, k=3)) for _ in range(150))]
    assert any(not unicodedata.is_normalized("NFC", text) for text in texts)
    first, *others = (ec.score_texts(model, texts, tokenizer=tokenizer) for model, tokenizer in real)
    for other in others:
        assert [verdict(first, other, metric) for metric in BY_TEXT] == ["comparable"] * 2
        assert ec.bits_per_byte(other).caption == f"{len(''.join(texts).encode()):,} bytes"
        assert ec.compare(ec.perplexity(first), ec.perplexity(other)).bridge.n == len(texts)


def test_a_prompt_keeps_its_last_accent(real):
    prompts = [f"a {piece}" for piece in AWKWARD if not piece.isspace()]
    for model, tokenizer in real:
        predictions = ec.score_texts(model, [" then"] * len(prompts), prompts=prompts, tokenizer=tokenizer)
        assert ec.bits_per_byte(predictions).evidence.table()["weight"].to_pylist() == [5] * len(prompts)


def test_results_with_only_the_first_scheme_still_compare(real):
    def as_first_stored(result):
        masking = result.protocol["masking"]
        masking = replace(masking, fingerprints=(masking.fingerprint(Scheme.BYTE_SPANS),), details={})
        return replace(result, protocol={**result.protocol, "masking": masking})

    texts = ["Cafe\u0301 \U0001f326\ufe0f", "Yes"]
    gpt2, pythia = (ec.bits_per_byte(ec.score_texts(lm, texts, tokenizer=own)) for lm, own in real[:2])
    stored = [as_first_stored(result).protocol["masking"].fingerprints[0] for result in (gpt2, pythia)]
    assert stored == [
        "byte-spans/1:eb9a304d1399c74a",
        "byte-spans/1:d2d1bf788fa9dda4",
    ]  # as the first release wrote them
    lossy = ec.bits_per_byte(from_logits(few_words()))
    for old, new in ((gpt2, gpt2), (pythia, pythia), (gpt2, pythia), (lossy, lossy)):
        assert ec.compare(as_first_stored(old), new).verdict == "comparable"
