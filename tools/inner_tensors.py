"""Verifies real models where their last operators cannot hide an error: at inner tensors, and before the softmax."""

import argparse
import csv
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import ethos_cp
from devkit.targets import NPUS, target_for
from ethos_cp.formats.tflite import read
from ethos_cp.verify import cut_at, judge, run_reference, without_softmax

EVERYWHERE = (
    *("ad01", "kws_dscnn", "micro_speech", "mobilenet_v2_int8", "person_detect"),
    *("resnet8", "ssd_mobilenet_v3", "str_ww", "vww_96"),
)
SHARES = (0.25, 0.5, 0.75)


def _at_inner_tensors(model):
    graph = read(model).graph
    results = [op.outputs[0] for op in graph.ops if op.outputs and op.outputs[0].dtype in ("int8", "uint8", "int16")]
    return cut_at(model, *(results[int(share * len(results))].index for share in SHARES))


def _cases(path):
    whole = path.read_bytes()
    yield "inner tensors", _at_inner_tensors(whole), [("ethos-u55-128", "cpsat")]
    if path.stem in EVERYWHERE:
        everywhere = list(product(NPUS, ("cpsat", "greedy")))
        yield "whole", whole, everywhere
        if (logits := without_softmax(whole)) != whole:
            yield "no softmax", logits, everywhere


def _rows(path):
    rows = []
    for form, model, builds in _cases(path):
        reference = run_reference(model, runs=5 if form == "inner tensors" else 2)
        for npu, solver in builds:
            compilation = ethos_cp.compile(model, target_for(npu), ethos_cp.Options(solver=solver))
            verdict = judge(reference, compilation.model)
            figures = {"cpu_operators": len(compilation.program.cpu_ops), "warnings": len(verdict.warnings)}
            rows.append(
                {"model": path.stem, "form": form, "npu": npu, "solver": solver, "verified": verdict.ok} | figures
            )
    print(f"{path.stem}: {sum(row['verified'] for row in rows)} of {len(rows)} verified", flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.inner_tensors", description=__doc__)
    parser.add_argument("folder", type=Path, help="of .tflite models")
    parser.add_argument("--results", type=Path, default=Path("results/inner_tensors.csv"))
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.tflite"), key=lambda path: -path.stat().st_size)
    if not paths:
        sys.exit(f"no .tflite model in {arguments.folder}")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        rows = sorted((row for found in pool.map(_rows, paths) for row in found), key=lambda row: row["model"])
    with arguments.results.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return int(not all(row["verified"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
