import json

from devkit.bundled import MODELS
from tools import same_streams


def test_a_changed_or_unrecorded_build_is_named(tmp_path, capsys):
    path = tmp_path / "before.json"
    arguments = [str(path), str(MODELS / "tiny_keywords.tflite"), "--processes=1"]
    assert same_streams.main(["record", *arguments]) == 0
    assert same_streams.main(["compare", *arguments]) == 0

    record = json.loads(path.read_text())
    record["tiny_keywords ethos-u55-64 Size"] = "0" * 64
    del record["tiny_keywords ethos-u65-256 Size"]
    path.write_text(json.dumps(record))
    capsys.readouterr()
    assert same_streams.main(["compare", *arguments]) == 1
    changed, unrecorded, total = capsys.readouterr().out.splitlines()
    assert changed.startswith("tiny_keywords ethos-u55-64 Size") and unrecorded.endswith("has nothing")
    assert total == "2 of 4 builds have the recorded streams."
