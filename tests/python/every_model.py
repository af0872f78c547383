"""Packs a tiny model of each causal and sequence-to-sequence type, in every way, and checks its logits.

Usage: every_model.py [MODEL TYPE...]
"""

import copy
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import quixicore as qc
import quixicore.torch as qt
import tiny_models
import torch
import transformers
from support import QUIXI

# q8_0 is off by about 0.6%. Only f32's rounding parts two models that have the same values.
MOST_PACKING_ERROR, MOST_LOGIT_ERROR = 0.012, 1e-3
CASES = [(name, kind) for kind, (names, _) in tiny_models.KINDS.items() for name in names]


class Unbuildable(Exception):
    """transformers itself cannot make, run or reload the dense model here."""


def apart(actual, expected):
    return ((actual - expected).norm() / expected.norm()).nan_to_num(torch.inf).item()


def with_decoded_weights(dense, folder, most_error=MOST_PACKING_ERROR):
    """transformers' own model, with the values that the saved folder holds."""
    reference, stored = copy.deepcopy(dense), qc.Checkpoint(folder, "torch")
    parameters = dict(reference.named_parameters(remove_duplicate=False))
    for name, weights in stored.items():
        if isinstance(weights, qc.Weights):
            values = weights.dequantize().mT if stored.is_transposed(name) else weights.dequantize()
            error = apart(values, parameters[name])
            assert error < most_error, f"{name} is stored {error:.2g} off"
            parameters[name].data.copy_(values)
    return reference


def dense_model(model_type, kind, folder, seed):
    try:
        made = tiny_models.tiny_model(model_type, tiny_models.KINDS[kind][1], seed)
        made.save_pretrained(folder)
        dense = type(made).from_pretrained(folder, dtype=torch.float32)
        assert tiny_models.logits_of(dense).isfinite().all(), "its logits are not finite"
    except Exception as error:
        raise Unbuildable(f"{type(error).__name__}: {' '.join(str(error).split())[:160]}") from error
    return dense


def check(model_type, kind, folder, seed=0):
    """Gives the share of the weights that is packed."""
    dense = dense_model(model_type, kind, folder / "dense", seed)
    model_class, options = type(dense), {"dtype": torch.float32}
    packed = model_class.from_pretrained(
        folder / "dense", quantization_config=qt.QuixiConfig("q8_0"), **options
    )
    packed.save_pretrained(folder / "saved")
    command = [
        QUIXI,
        "quantize",
        folder / "dense",
        folder / "converted",
        "--format",
        "q8_0",
        "--device",
        "cpu",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = tiny_models.logits_of(with_decoded_weights(dense, folder / "saved"))
    for way, model in {
        "from_pretrained": packed,
        "saved and loaded": model_class.from_pretrained(folder / "saved", **options),
        "load_model": qt.load_model(folder / "saved", model_class=model_class),
        "quixi quantize": model_class.from_pretrained(folder / "converted", **options),
        "quantize_model": qt.quantize_model(dense, "q8_0"),
    }.items():
        shares = [qt.format_shares(each).get("q8_0", 0) for each in (model, packed)]
        assert abs(shares[0] - shares[1]) < 1e-6, f"{way}: {shares[0]:.1%} is packed, not {shares[1]:.1%}"
        error = apart(tiny_models.logits_of(model), expected)
        assert error < MOST_LOGIT_ERROR, f"{way}: the logits are {error:.2g} off"
    return shares[1]


def quietly():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def main(*wanted):
    quietly()
    warnings.simplefilter("ignore")
    outcomes = Counter()
    for model_type, kind in CASES:
        if wanted and model_type not in wanted:
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                outcome, detail = "works", f"{check(model_type, kind, Path(folder)):.0%} packed"
            except Unbuildable as error:
                outcome, detail = "not built", error
            except qc.Error as error:
                outcome, detail = "refused", error
            except Exception as error:
                outcome, detail = "FAILED", f"{type(error).__name__}: {error}"
        outcomes[outcome] += 1
        print(f"{model_type:28} {kind:8} {outcome:10} {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return 1 if outcomes["FAILED"] or outcomes["works"] < 0.95 * outcomes.total() else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
