"""Lists the traits of Vela's streams: the envelope that the tests compare ours with, and `--conservative` keeps to.

Each of Vela's cores for the family builds each corpus model for both goals, and each made-up model for one, on
NPUs in rotation. The corpus's compiled files count too. A file with a hazard shows nothing, so it is left out. So is
a build from TOSA that differs from the reference model.
"""

import argparse
import itertools
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from tqdm import tqdm

from devkit.cases import TYPES, layers_with_functions
from devkit.fuzz import wider
from devkit.fuzz.generate import generate
from devkit.simulation import find_hazards, traits_of
from devkit.targets import U55_NPUS, U85_NPUS
from devkit.tosa.blocks import BLOCKS, U85_BLOCKS, planes
from devkit.tosa.models import narrowed_tables, one_block, wide_moves
from devkit.tosa.writer import write
from devkit.vela_builds import VelaRequest, compile_with_vela
from ethos_cp.errors import InputError
from ethos_cp.formats.registry import read_compiled
from ethos_cp.hw.registry import NPUS
from ethos_cp.sim.envelope import vela_envelope
from ethos_cp.sim.registry import simulator_for, simulator_of
from ethos_cp.verify import verify

FAMILIES = {"u55": (*U55_NPUS, "ethos-u55-128"), "u85": U85_NPUS}  # odd numbers, so that each NPU gets both goals
GOALS = ("Size", "Performance")
# Vela has these only by accident, for a generated model or two, so nobody is likely to have run them.
ACCIDENTS = {
    "activation: a narrowed clamp before a table",
    "activation: the identity table on 16 banks",
    "tiles: an unused tile with a stale base",
}


def vela_files(family: str, corpus: Path, seeds: int) -> Iterator[bytes]:
    yield from (path.read_bytes() for path in sorted((corpus / "compiled").glob("*.tflite")))
    requests = [(path.read_bytes(), goal) for path in sorted((corpus / "models").glob("*.tflite")) for goal in GOALS]
    requests += [(generate(seed).model, GOALS[seed % 2]) for seed in range(seeds)]
    requests += [(layers_with_functions(dtype), "Performance") for dtype in TYPES]
    if family == "u85":
        requests += [(source, "Performance") for source in wider.samples()]
        requests += [(path.read_bytes(), goal) for path in sorted(corpus.glob("modern/*.tflite")) for goal in GOALS]
        for source, npu in itertools.product(wider.weight_samples(), U85_NPUS[1::2]):
            yield compile_with_vela(source, VelaRequest(npu, "Sram_Only"))
    npus, cores = itertools.cycle(FAMILIES[family]), (False, True) if family == "u55" else (False,)
    for legacy_core, (source, goal) in tqdm(list(itertools.product(cores, requests)), disable=None):
        try:
            yield compile_with_vela(source, VelaRequest(next(npus), "Shared_Sram", goal, legacy_core))
        except subprocess.CalledProcessError:
            continue  # Vela cannot compile every generated model


def vela_files_from_tosa(family: str, corpus: Path, seeds: int) -> Iterator[bytes]:
    sources = [path.read_bytes() for path in sorted((corpus / "tosa").glob("*.tosa"))]
    sources += [write(one_block(block, seed)) for block in (*BLOCKS, *U85_BLOCKS, planes) for seed in range(seeds)]
    sources += map(write, (*wide_moves(), *narrowed_tables()))
    for source, npu in zip(tqdm(sources, disable=None), itertools.cycle(FAMILIES[family]), strict=False):
        with suppress(subprocess.CalledProcessError, InputError):
            if verify(source, compiled := compile_with_vela(source, VelaRequest(npu)), runs=3).ok:
                yield compiled


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.envelope", description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("corpus", type=Path, help="the folder that holds models/, compiled/ and tosa/")
    parser.add_argument("--seeds", type=int, default=250, help="how many generated models")
    parser.add_argument("--tosa-seeds", type=int, default=16, help="how many models of each TOSA operator")
    parser.add_argument("--add", action="store_true", help="keep the present list, and add to it")
    arguments = parser.parse_args()
    family, corpus = arguments.family, arguments.corpus
    simulator = simulator_of(NPUS[FAMILIES[family][0]])
    output = Path(str(files(simulator.family.package)), "vela.txt")
    traits, count = set(vela_envelope(simulator.family.package) if arguments.add else ()), 0
    from_tflite = vela_files(family, corpus, arguments.seeds)
    for compiled in itertools.chain(from_tflite, vela_files_from_tosa(family, corpus, arguments.tosa_seeds)):
        try:
            image = read_compiled(compiled).image
        except InputError:
            continue  # for a few of the odd models, Vela writes a file that no runtime would load
        if simulator_for(image) is simulator and not find_hazards(image):
            traits |= traits_of(image) - ACCIDENTS
            count += 1
    output.write_text("".join(f"{trait}\n" for trait in sorted(traits)), encoding="utf-8")
    print(f"{len(traits)} traits in {count} files. They are in {output}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
