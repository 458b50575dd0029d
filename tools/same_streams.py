"""Shows that a refactoring changed no output: record the streams before it, and compare after it.

Each model is compiled with both goals for two NPUs. Only the public API is used, so PYTHONPATH can point this at any
other checkout. It exits with 1 if a build differs from its record, or has none.
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import ethos_cp

# Few banks and a shared SRAM; many banks and a cache.
NPUS = ("ethos-u55-64", "ethos-u65-256")
GOALS = ("Performance", "Size")


def streams_of(model: Path, npu: str, goal: str) -> str:
    """The build's `streams_sha256`, or why there is no build."""
    try:
        compilation = ethos_cp.compile(model, ethos_cp.load_target(npu), ethos_cp.Options(optimise=goal))
    except ethos_cp.EthosCpError as error:
        return f"refused: {error}"
    return json.loads(compilation.plan_json)["streams_sha256"]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.same_streams", description=__doc__)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("record", type=Path, help="a JSON file")
    parser.add_argument("models", type=Path, nargs="+", help=".tflite files")
    parser.add_argument("--processes", type=int, help="one for each core by default")
    arguments = parser.parse_args(argv)
    recorded = json.loads(arguments.record.read_bytes()) if arguments.action == "compare" else None

    found = {}
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        futures = {
            f"{model.stem} {npu} {goal}": pool.submit(streams_of, model, npu, goal)
            for model, npu, goal in product(arguments.models, NPUS, GOALS)
        }
        for name, future in futures.items():
            found[name] = future.result()
            if recorded is not None and found[name] != recorded.get(name):
                print(f"{name}: {found[name]}, but the record has {recorded.get(name, 'nothing')}", flush=True)

    if recorded is None:
        arguments.record.parent.mkdir(parents=True, exist_ok=True)
        arguments.record.write_text(json.dumps(found, indent=1) + "\n", encoding="utf-8")
        print(f"Recorded {len(found)} builds in {arguments.record}.")
        return 0
    same = sum(streams == recorded.get(name) for name, streams in found.items())
    print(f"{same} of {len(found)} builds have the recorded streams.")
    return int(same < len(found))


if __name__ == "__main__":
    sys.exit(main())
