"""What the command line writes and prints beside the compiled file."""

from collections.abc import Iterator

from ethos_cp import UnmetRequestError
from ethos_cp.analysis.compilation import Compilation
from ethos_cp.report.c_source import c_header, c_source
from ethos_cp.report.dumps import DUMPS
from ethos_cp.report.outcome import Outcome
from ethos_cp.report.page import report_page
from ethos_cp.report.self_test import SelfTest
from ethos_cp.report.sheets import layers_csv, summary_csv
from ethos_cp.report.summary import summary
from ethos_cp.verify import judge
from ethos_cp.verify.reference import Reference


def unsound_reports(source: bytes, reference: Reference, compilation: Compilation) -> Iterator[str]:
    """Writing each must not raise, and the model must verify in the other container too, if that can hold it."""
    outcome = Outcome.of("model", compilation)
    for write in (*DUMPS.values(), summary_csv, layers_csv):
        write(outcome)
    summary(outcome, every_cpu_operator=True)
    report_page("model", compilation.tables, compilation.notes)
    if compilation.options.separate_io_regions:
        return
    for_micro, test = outcome.in_container("tflite"), SelfTest.of(source, compilation.graph)
    c_header("model", for_micro.footprint, for_micro.compiled, 16, test)
    c_source("model", "model.h", for_micro.model, None, test)
    try:
        other = for_micro if outcome.compiled.is_raw else outcome.in_container("raw")
    except UnmetRequestError:
        return
    if not (verdict := judge(reference, other.model)).ok:
        yield f"in the other container: {verdict}"
