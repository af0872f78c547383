"""The quantizer that transformers knows as "quixi". It packs while transformers loads and saves.

config.py     QuixiConfig
quantizer.py  the hooks that from_pretrained and save_pretrained call
sources.py    a checkpoint's tensors, not yet read; gguf.py gives a GGUF model's in transformers' terms
routes.py     which parameter each tensor goes to, by transformers' own renamings and conversions
rows.py       those conversions, on weights that stay packed
loader.py     one load: it packs each matrix as it comes, and then replaces the modules
placement.py  the device on which each is encoded, and the one on which it stays
saving.py     the packed safetensors layout
opening.py    load_model; files.py finds its files
"""

from .config import QuixiConfig
from .opening import open_model
from .quantizer import Request, adopt

__all__ = ["QuixiConfig", "Request", "adopt", "open_model"]
