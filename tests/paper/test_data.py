import gzip
import shutil

import numpy as np
import pytest
from sklearn.datasets import load_digits

from carscope.cli.main import main
from carscope.errors import CarscopeError, InputError
from carscope.paper import downloads
from carscope.paper.cases import mnist
from carscope.paper.data import Split
from support import refusing, serving


def test_digits_are_scikit_learns_with_the_papers_concepts(digit_examples):
    (examples, truth), theirs = digit_examples, load_digits()
    assert np.array_equal(examples.inputs(np.arange(1797))[:, 0], theirs.images / 16)
    assert np.array_equal(examples.labels, theirs.target)
    table_5 = ["1001", "0100", "1001", "0001", "0110", "0011", "1001", "0110", "1001", "1001"]
    assert ["".join(map(str, row)) for row in truth[:10].astype(int).to_numpy()] == table_5


def read(folder):
    return mnist.read(mnist.locate(folder, folder / "unused"))[0]


@pytest.fixture
def copy(mnist_folder, tmp_path):
    (folder := tmp_path / "my data").mkdir()
    for path in mnist_folder.glob("*.gz"):
        shutil.copyfile(path, folder / path.name)
    return folder


def test_mnist_has_its_published_counts(mnist_folder):
    examples = read(mnist_folder)
    assert examples.values.shape == (70_000, 1, 28, 28)
    counts = np.bincount(examples.labels[examples.rows(Split.TEST)])
    assert list(counts) == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert examples.inputs(examples.rows(Split.TRAIN)).mean() == pytest.approx(0.1307, abs=1e-4)


@pytest.mark.parametrize(
    "rename",
    [
        lambda stem: f"MNIST/raw/{stem}",
        lambda stem: f"{stem}/{stem}",
        lambda stem: stem.replace("-idx", ".idx").upper(),
        lambda stem: f"{stem}.gz",
    ],
    ids=["torchvision", "a folder each", "dots and capitals", "unpacked by the browser"],
)
def test_mnist_however_it_was_unpacked(mnist_folder, tmp_path, rename):
    for path in mnist_folder.glob("*.gz"):
        target = tmp_path / rename(path.stem)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(gzip.decompress(path.read_bytes()))
        (target.parent / f"._{target.name}").write_bytes(b"resource fork")
    assert np.array_equal(read(tmp_path).values, read(mnist_folder).values)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content[:2000],
        lambda content: b"",
        lambda content: b"<html>403</html>",
        lambda content: content[:900] + b"\0" * 9 + content[909:],
        lambda content: gzip.decompress(content)[:-1] + b"\0",
    ],
)
def test_a_corrupt_file_is_named(copy, spoil):
    path = copy / "t10k-labels-idx1-ubyte.gz"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=rf"{path.name} is damaged.*--data"):
        read(copy)


def test_download_falls_back_checks_and_repairs(copy, mnist_folder, tmp_path, monkeypatch):
    downloads, name = tmp_path / "downloads", "t10k-labels-idx1-ubyte.gz"
    (copy / name).write_bytes(b"not MNIST")
    with refusing() as down, serving(copy) as wrong, serving(mnist_folder) as right:
        monkeypatch.setattr(mnist, "MIRRORS", (f"http://{down}/", wrong, right))
        mnist.locate(None, downloads)
        (downloads / name).write_bytes(b"damaged later")
        sources = mnist.locate(None, downloads)
    assert len(mnist.read(sources)[1]) == 70_000
    assert mnist.locate(None, downloads) == sources  # with every mirror gone


def test_a_download_with_the_wrong_checksum_is_not_kept(tmp_path):
    (tmp_path / "file").write_bytes(b"wrong")
    with serving(tmp_path) as url, pytest.raises(CarscopeError, match="wrong checksum"):
        downloads.download([url + "file"], tmp_path / "kept", b"right".__eq__)
    assert not (tmp_path / "kept").exists()


def test_no_network_is_one_message(monkeypatch, capsys):
    with refusing() as down:
        monkeypatch.setattr(mnist, "MIRRORS", (f"http://{down}/",))
        assert main(["run", "mnist"]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith("Error: Cannot download train-images")
    assert message.endswith("--data.")


def test_fetch_never_overwrites(tmp_path, capsys):
    command = ["fetch", "digits", "--out", str(tmp_path)]
    assert main(command) == main(command) == 0
    (tmp_path / "digits.csv.gz").write_text("mine")
    assert main(command) == 2
    assert "exists and differs" in capsys.readouterr().err
    assert (tmp_path / "digits.csv.gz").read_text() == "mine"
