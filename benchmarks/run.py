"""Run every benchmark, or those named, and print Markdown tables."""

import importlib
import os
import sys

BENCHMARKS = (
    "features", "large_files", "flank_wear", "wear_ablation", "wear_states", "two_cores", "svm_search",
    "response", "response_methods", "swarms", "design_loop", "refine", "monitor_alarms", "monitor_load",
    "monitor_restarts",
)  # fmt: skip

if __name__ == "__main__":
    # Before any library loads: none may use a second core unless a benchmark asks it to.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    for name in sys.argv[1:] or BENCHMARKS:
        importlib.import_module(name).main()
