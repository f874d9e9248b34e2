"""Run every benchmark, or those named, and print the figures of docs/benchmarks.md as Markdown tables."""

import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "flank_wear", "wear_advice", "wear_ablation", "wear_states", "tool_life",
    "response", "response_methods", "textbook_plans", "design_loop", "one_plan", "refine", "suggest",
    "monitor_alarms", "monitor_load", "monitor_restarts", "monitor_delivery", "monitor_page", "shop",
    "everything", "large_data", "svm_search", "two_cores", "large_files",
)  # fmt: skip

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    # No library may use a second core unless a benchmark asks it to, and no features come from an earlier run.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1", CUTWISE_CACHE="off")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(here), str(here.parent / "tests")])  # tests/ starts the servers
    for name in sys.argv[1:] or BENCHMARKS:
        module, _, only = name.partition(":")  # as in everything:wear
        subprocess.run([sys.executable, "-c", f"import {module}; {module}.main({only and repr(only)})"], check=True)
