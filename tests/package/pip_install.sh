#!/usr/bin/env bash
# Builds a wheel from a git URL, and uses it in a new environment once the sources are gone.
source "$(dirname "$0")/common.sh"
unset PYTHONPATH

if ! git -C "$source" rev-parse HEAD >/dev/null 2>&1 || ! python3 -m venv environment; then
  echo "skipped: this needs a git checkout and python3-venv"
  exit 77
fi
mkdir checkout
git -C "$source" ls-files -z --cached --others --exclude-standard |
  tar -C "$source" --null --ignore-failed-read -T - -cf - | tar -C checkout -xf -
git -C checkout init -q
git -C checkout add .
git -C checkout -c user.name=test -c user.email=test@example.invalid commit -q -m Sources

# Two formats and no CUDA keep it short.
QUIXICORE_CUDA=OFF QUIXICORE_FORMATS='q4_0;nvfp4' environment/bin/pip wheel --quiet --no-deps "git+file://$scratch/checkout"
rm -rf checkout
environment/bin/pip install --quiet quixicore-*.whl

environment/bin/quixi run --format nvfp4 | grep Passed
environment/bin/python - <<'END'
from pathlib import Path

import numpy as np
import quixicore as qc

assert qc.formats() == ["nvfp4", "q4_0"]
w, x = qc.quantize(np.eye(32, dtype=np.float32), "nvfp4"), np.arange(32, dtype=np.float32)
np.testing.assert_allclose(qc.qgemm(x, w, "nvfp4"), x, rtol=1e-6)

package = Path(qc.__file__).parent
assert (package / "py.typed").exists() and (package / "lib/cmake/QuixiCore/QuixiCoreConfig.cmake").exists()
loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
for library in ("libtbb.so", "libyaml-cpp.so", "libquixicore.so", "libquixicore_checkpoint.so"):
    assert [Path(path).parent for path in loaded if library in path] == [package.resolve() / "lib"], library
END
