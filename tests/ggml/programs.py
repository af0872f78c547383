"""The programs of the llama.cpp that scripts/llama-cpp built."""

import os
import subprocess
from pathlib import Path

from support import QUIXI

PROGRAMS = Path(os.environ["QUIXICORE_LLAMA_CPP_BUILD"]) / "bin"
OUR_PROGRAMS = Path(QUIXI).resolve().parent
PLAIN = os.environ | {"LLAMA_CPP_PROGRAMS": str(PROGRAMS)}
OURS = PLAIN | {"GGML_BACKEND_PATH": str(PROGRAMS / "libggml-quixi.so")}
COUNTING = OURS | {"GGML_QUIXI_TEST": "1", "GGML_CUDA_DEVICES": "2"}
STOCK = "CUDA0" if (PROGRAMS / "libggml-cuda.so").exists() else "CPU"


def run(program, *words, env=PLAIN, status=0):
    done = subprocess.run(
        [PROGRAMS / program, *map(str, words)], env=env, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == status, (
        f"{program} gave {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    )
    return done


def finish(writer, tensors):
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
