from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pytest

import ethos_cp
from devkit.bundled import MODELS
from devkit.targets import target_for
from ethos_cp import InputError, Options

MODEL = MODELS / "tiny_keywords.tflite"


def sweep(*arguments, **keywords):
    with ThreadPoolExecutor(1) as executor:
        return ethos_cp.sweep(*arguments, **{"executor": executor, "progress": False} | keywords)


def test_local_processes_give_a_row_for_each_point(capsys):
    table = ethos_cp.sweep([MODEL], ["ethos-u55-32", target_for()], [16, 100_000])
    assert table.accelerator.tolist() == ["ethos-u55-32"] * 2 + ["ethos-u55-128"] * 2
    assert table.status.tolist() == ["failed", "optimal"] * 2
    alone = ethos_cp.compile(MODEL, target_for(), Options(arena_cache_size=100_000))
    assert table.loc[3, ["cycles", "file_bytes"]].tolist() == [alone.cycles, len(alone.model)]
    assert f"{table.least_bytes[2]} bytes" in table.error[2]
    assert "4/4" in capsys.readouterr().err


def test_failures_of_any_kind_are_rows():
    def measure(compilation):
        return {"share": 1 / (compilation.options.optimise == "Size")}

    models = {"missing": "nowhere.tflite", "junk": b"junk", "good": MODEL}
    table = sweep(models, [target_for()], [None, Options(optimise="Size")], measure=measure)
    assert table.status.tolist() == ["failed"] * 5 + ["optimal"]
    assert "nowhere.tflite" in table.error[0]
    assert table.error[4].startswith("ZeroDivisionError")
    assert table.share[5] == 1


def test_a_lost_worker_is_a_row():
    class Losing(Executor):
        def submit(self, *_):
            future = Future()
            future.set_exception(OSError("it died"))
            return future

    assert sweep([MODEL], [target_for()], [1, 2], executor=Losing()).error.tolist() == ["OSError: it died"] * 2


def test_a_lone_path_is_not_taken_for_a_list():
    with pytest.raises(InputError, match="list of models"):
        sweep(str(MODEL), [target_for()], [None])


def test_a_dask_cluster_gives_the_same_rows():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    points = [MODEL], [target_for()], [16, None]
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        table = sweep(*points, executor=client.get_executor(pure=False))
    assert table.status.tolist() == ["failed", "optimal"]
    assert table.drop(columns="seconds").equals(sweep(*points).drop(columns="seconds"))


def test_a_stored_table_loads_and_other_files_do_not(tmp_path):
    path = tmp_path / "table.csv"
    sweep({"NA": MODEL}, [target_for()], [16, None]).to_csv(path, index=False)
    table = ethos_cp.read_results(path)
    assert (table.model.tolist(), str(table.cycles.dtype)) == (["NA", "NA"], "Int64")
    for text, reason in (("a,b\n1,2", "no format_version"), ("format_version\n2", "upgrade"), ("", "not a CSV")):
        path.write_text(text)
        with pytest.raises(InputError, match=reason):
            ethos_cp.read_results(path)
