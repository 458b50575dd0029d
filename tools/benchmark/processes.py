"""Times a whole command-line process."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

# A child inherits its parent's peak memory, so a small process has to start it.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_CHECKOUT = Path(__file__).parents[2]


def run_timed(command: Sequence[str]) -> dict[str, object]:
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *command], cwd=_CHECKOUT, capture_output=True, text=True)
    if done.returncode:
        error = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        return {"wall_seconds": None, "peak_memory_bytes": None, "status": "failed", "error": error}
    seconds, peak = done.stdout.split()
    return {"wall_seconds": round(float(seconds), 3), "peak_memory_bytes": int(peak) * _RSS_UNIT_BYTES}
