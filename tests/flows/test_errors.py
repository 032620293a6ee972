import pytest

from support import finish, manifest, refusing, run_small, servers_of, start, tables


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run mnsit", "Did you mean 'mnist'?"),
        ("run --study acuracy", "Did you mean 'accuracy'?"),
        ("run --set concepts.sise=9", "Did you mean 'concepts.size'?"),
        ("run --set seed", "Write --set seed=VALUE"),
        ("run --set seed=x", "seed cannot be 'x'"),
        ("run --set shortcut.strength=0", "not a parameter of the case digits"),
        ("audit none.yaml", "Cannot read none.yaml"),
        ("run --profile slow", "Choose from: quick, paper"),
        ("run --params none.yaml", "Check --params"),
        ("run --nonsense", "--help"),
        ("run mnist --data nowhere", "nowhere does not exist. Point --data"),
        ("run mnist --data .", "has no train-images-idx3-ubyte.gz. Point --data"),
        ("run --out file", "It is a file. Choose another folder with --out"),
        ("run --out file/out", "Choose another folder with --out"),
        ("cache prune --days -1", "0 or more"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, words, message):
    (tmp_path / "file").touch()
    process = finish(start(tmp_path / "home", *words.split(), cwd=tmp_path), status=2)
    (line,) = process.stderr.splitlines()
    assert message in line
    assert not (tmp_path / "home/prefect").exists()


def test_an_unusable_home(tmp_path):
    (tmp_path / "file").touch()
    assert "Set CARSCOPE_HOME" in finish(start(tmp_path / "file/home", "run"), status=2).stderr


def test_a_corrupt_data_file(home, tmp_path):
    (tmp_path / "digits.csv.gz").write_bytes(b"\x1f\x8b cut short")
    process = run_small(home, tmp_path / "out", "--data", tmp_path, status=2)
    assert "digits.csv.gz is damaged" in process.stderr.splitlines()[-1]
    assert servers_of(home) == []


def test_a_prefect_server_that_is_down(home, tmp_path):
    with refusing() as down:
        url = f"http://{down}/api"
        process = run_small(home, tmp_path / "out", status=1, PREFECT_API_URL=url)
    (line,) = process.stderr.splitlines()
    assert "unset PREFECT_API_URL" in line


def test_an_mlflow_server_that_is_down_loses_nothing(first, warm_home, prefect_url, tmp_path):
    with refusing() as down:
        process = run_small(
            warm_home,
            tmp_path / "out",
            status=1,
            PREFECT_API_URL=prefect_url,
            MLFLOW_TRACKING_URI=f"http://me:hunter2@{down}",
            MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
        )
    assert "Check MLFLOW_TRACKING_URI" in process.stderr.splitlines()[-1]
    assert "hunter2" not in process.stderr
    assert tables(tmp_path / "out") == tables(first.out)
    assert manifest(tmp_path / "out")["mlflow_run_id"] is None
