"""Real Hugging Face models and tokenizers that are small enough to make on the spot."""

TEXTS = [
    "The ferry leaves at ten, and it is back by noon unless the wind gets up.",
    "Le café ouvre à dix heures. 図書館は土曜日に開きます 📚🙂",
    "  def mean(xs):\n\treturn sum(xs) / len(xs)\n\n",
    "Rinse the rice until the water runs clear, then cover the pan and leave it alone. " * 3,
    "Yes",
]
END = "<|end|>"
CHAT = "{% for m in messages %}<|end|>{{ m.role }}: {{ m.content }}\n{% endfor %}reply:"


def make_tokenizer(size=300, *, adds_bos=False):
    """A byte-level BPE in which one token pads, begins and ends, as in GPT-2."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(f"{END} $A", special_tokens=[(END, 0)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=END, eos_token=END, pad_token=END)


def make_model(tokenizer, *, seed=0, kind="gpt2", **settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(seed)
    shape = {
        "hidden_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "max_position_embeddings": 256,
    }
    ends = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = AutoConfig.for_model(
        kind, **{"vocab_size": len(tokenizer), "initializer_range": 0.5, **shape, **ends, **settings}
    )
    return AutoModelForCausalLM.from_config(config).eval()


def save_model(folder, *, size=300, seed=0):
    tokenizer = make_tokenizer(size)
    tokenizer.save_pretrained(folder)
    make_model(tokenizer, seed=seed).save_pretrained(folder)
    return folder


def token_losses(model, tokens):
    """The loss of every token but the first, by torch, in one plain pass."""
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0, :-1].double()
    return torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:]), reduction="none").numpy()
