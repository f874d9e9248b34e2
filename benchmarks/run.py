"""Run every benchmark, or those named, and print Markdown tables."""

import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "everything", "large_data", "features", "large_files", "flank_wear", "wear_ablation", "wear_states", "two_cores",
    "svm_search", "response", "response_methods", "swarms", "design_loop", "refine", "monitor_alarms", "monitor_load",
    "monitor_restarts", "monitor_delivery",
)  # fmt: skip

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    # No library may use a second core unless a benchmark asks it to, and no features come from an earlier run.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1", CUTWISE_CACHE="off")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(here), str(here.parent / "tests")])  # for the tests' real servers
    for name in sys.argv[1:] or BENCHMARKS:
        module, _, only = name.partition(":")  # as in everything:wear
        subprocess.run([sys.executable, "-c", f"import {module}; {module}.main({only and repr(only)})"], check=True)
