import subprocess
import sys
from pathlib import Path

import pytest

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import read_image
from tools import calibrate_cycles as tool

ROWS = tool.published_rows([tool.RESULTS / tool.CALIBRATION, tool.RESULTS / tool.CALIBRATION_U85])


def test_a_build_with_another_hash_is_refused(tmp_path):
    kept = tmp_path / ROWS[0]["compiled_sha256"] / f"{tool.CORPUS_NAMES[ROWS[0]['model']]}_vela.tflite"
    kept.parent.mkdir()
    kept.write_bytes(b"some other file")
    with pytest.raises(InputError, match="not the file that was measured"):
        tool.rebuild(ROWS[0], tmp_path, "vela", tmp_path)


def test_a_table_without_the_counts_is_refused(tmp_path):
    (tmp_path / "counts.csv").write_text("model,cycles\n")
    with pytest.raises(InputError, match="lacks the columns accelerator"):
        tool.published_rows([tmp_path / "counts.csv"])


@pytest.mark.parametrize(
    "row",
    [row for row in ROWS if row["accelerator"].endswith("256") and "mobilenet" not in row["model"]],
    ids=lambda row: f"{row['model']}-{row['accelerator']}",
)
def test_the_model_stays_near_the_published_counts(row, corpus, tmp_path):
    """The tests have Vela 5.2, whose streams for these models are close to the measured ones but not the same."""
    model = corpus / "models" / f"{tool.CORPUS_NAMES[row['model']]}.tflite"
    subprocess.run([Path(sys.executable).with_name("vela"), model, *tool.vela_flags(row, corpus, tmp_path)], check=True)
    image = read_image(next(tmp_path.glob("*.tflite")).read_bytes())
    result = tool.compare(tool.Case(row, image, tool.target_of(row, corpus)))
    assert abs(float(result["cycles_error"])) <= tool.WORST_LIMIT
