"""Text in and out for `quixi generate`. Needs `pip install tokenizers`.

Usage: generate_text.py MODEL.gguf TOKENIZER PROMPT [OPTIONS OF quixi generate]
TOKENIZER is a tokenizer.json, or a model's name on Hugging Face.
"""

import json
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    model, name, prompt, *options = sys.argv[1:]
    tokenizer = Tokenizer.from_file(name) if Path(name).is_file() else Tokenizer.from_pretrained(name)
    ids = tokenizer.encode(prompt).ids
    command = ["quixi", "generate", model, "--tokens", ",".join(map(str, ids)), "--json", *options]
    run = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if run.returncode != 0:
        sys.exit(run.returncode)
    print(tokenizer.decode(ids + json.loads(run.stdout)["tokens"][0]))


if __name__ == "__main__":
    main()
