"""A GGUF file's tokenizer, which cuts a text as llama.cpp does.

transformers has a reader too, but it passes over settings of the file: Llama 3 gets no BOS and other tokens.
"""

from dataclasses import dataclass
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from .._errors import Error

_SPACE = "▁"
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # of tokenizer.ggml.token_type
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_NAMED_TEMPLATE = "tokenizer.chat_template."

# The parts of the models' own patterns. The names that choose among them are llama.cpp's.
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
_LLAMA3 = rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN2 = rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN35 = rf"{_SUFFIX}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
_TEKKEN = rf"{_CASED_WORD}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_GPT4O = rf"{_CASED_WORD}{_SUFFIX}?|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class _PreTokenizer:
    patterns: tuple[str, ...]
    ignores_merges: bool = False  # for a word that is a token already
    adds_bos: bool = False  # unless the file says


PRE_TOKENIZERS = {
    name: each
    for names, each in {
        "gpt-2 phi-2 mpt olmo": _PreTokenizer((_GPT2,)),
        "smollm starcoder refact command-r exaone": _PreTokenizer((r"\p{N}", _GPT2)),
        "llama-bpe llama3 llama-v3 falcon3": _PreTokenizer((_LLAMA3,), ignores_merges=True, adds_bos=True),
        "dbrx smaug-bpe": _PreTokenizer((_LLAMA3,)),
        "qwen2 deepseek-r1-qwen stablelm2": _PreTokenizer((_QWEN2,)),
        "qwen35": _PreTokenizer((_QWEN35,)),
        "tekken": _PreTokenizer((_TEKKEN,), ignores_merges=True, adds_bos=True),
        "gpt-4o llama4": _PreTokenizer((_GPT4O,)),
    }.items()
    for name in names.split()
}


class _Settings(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise Error(f"it has no tokenizer.ggml.{name}")


def _byte_level(settings: _Settings, vocabulary: dict[str, int]) -> Tokenizer:
    if (rule := PRE_TOKENIZERS.get(settings["pre"])) is None:
        raise Error(f"its tokenizer.ggml.pre, '{settings['pre']}', is not known")
    settings.setdefault("add_bos_token", rule.adds_bos)
    merges = [tuple(merge.split(" ", 1)) for merge in settings["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=rule.ignores_merges))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rule.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(settings: _Settings, vocabulary: dict[str, int]) -> Tokenizer:
    """It lists no merges: any two tokens that spell a third are one, and the best score goes first."""
    settings.setdefault("add_bos_token", True)
    scores, adds_space = settings["scores"], settings.get("add_space_prefix", True)
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocabulary, key=lambda token: -scores[vocabulary[token]])
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    prefix = [normalizers.Prepend(_SPACE)] if adds_space else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(adds_space))])
    return tokenizer


def _add_end_tokens(settings: _Settings) -> processors.TemplateProcessing:
    before, after = ([end] if settings.get(f"add_{end}_token") else [] for end in ("bos", "eos"))
    ids = {end: settings[f"{end}_token_id"] for end in before + after}
    return processors.TemplateProcessing(
        single=[*before, "$A", *after],
        pair=[*before, "$A", *after, *before, "$B", *after],
        special_tokens=[
            {"id": end, "ids": [at], "tokens": [settings["tokens"][at]]} for end, at in ids.items()
        ],
    )


def _chat_templates(metadata: dict[str, Any]) -> str | dict[str, str] | None:
    named = {
        key.removeprefix(_NAMED_TEMPLATE): value
        for key, value in metadata.items()
        if key.startswith(_NAMED_TEMPLATE)
    }
    default: str | None = metadata.get("tokenizer.chat_template")
    if named and default:
        named["default"] = default
    return named or default


def gguf_tokenizer(metadata: dict[str, Any]) -> Any:
    settings = _Settings((key.removeprefix("tokenizer.ggml."), value) for key, value in metadata.items())
    if (build := {"gpt2": _byte_level, "llama": _sentencepiece}.get(settings["model"])) is None:
        raise Error(f"its tokenizer.ggml.model, '{settings['model']}', is not known")
    tokens = settings["tokens"]
    try:
        tokenizer = build(settings, {token: number for number, token in enumerate(tokens)})
        ids = {role: settings.get(f"{name}_token_id") for role, name in _ROLES.items()}
        roles = {role: tokens[number] for role, number in ids.items() if number is not None}
    except Error:
        raise
    except Exception as error:  # tokenizers has no class of its own.
        raise Error(f"its tokenizer's lists do not agree: {error}") from None
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind != _USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, settings.get("token_type", ()), strict=False)
            if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        ]
    )
    tokenizer.post_processor = _add_end_tokens(settings)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        chat_template=_chat_templates(metadata),
        clean_up_tokenization_spaces=False,
        **roles,
    )
