import os

import numpy as np
import pytest

from carscope import CarscopeError
from carscope.storage.disk import DiskStore
from carscope.storage.pruning import prune, usage

VALUES = {"a.npy": np.arange(4), "b.json": {"x": 1}}
DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    # An entry stays valid JSON, and an array a valid array.
    "altered": lambda path: path.write_bytes(
        path.read_bytes().replace(b"a.npy", b"c.npy").replace(b"\3", b"\7")
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("part", ["entries", "objects"])
def test_damage_counts_as_not_computed(tmp_path, part, damage):
    store = DiskStore(tmp_path)
    ref = store.put("key", VALUES)
    assert store.get("key") == ref
    DAMAGE[damage](store.folder / part / ("key" if part == "entries" else ref.files["a.npy"]))
    assert store.get("key") is None
    assert list(store.read(store.put("key", VALUES), "a.npy")) == [0, 1, 2, 3]


def test_damage_after_the_lookup_is_caught_on_read(tmp_path):
    store = DiskStore(tmp_path)
    ref = store.put("key", VALUES)
    (store.folder / "objects" / ref.files["b.json"]).write_text('{"x": 2}')
    with pytest.raises(CarscopeError, match="damaged"):
        store.read(ref, "b.json")


def test_strided_arrays_keep_their_values(tmp_path):
    store, transposed = DiskStore(tmp_path), np.arange(6).reshape(2, 3).T
    ref = store.put("key", {"a.safetensors": {"t": transposed}})
    assert np.array_equal(store.read(ref, "a.safetensors")["t"], transposed)


def test_two_machines_share_a_mirror(tmp_path):
    url = (tmp_path / "shared").as_uri()
    ref = DiskStore(tmp_path / "one", url).put("key", VALUES)
    other = DiskStore(tmp_path / "two", url)
    assert other.read(other.get("key"), "b.json") == {"x": 1}
    (tmp_path / "shared/v1/objects" / ref.files["a.npy"]).write_bytes(b"half written")
    assert DiskStore(tmp_path / "three", url).get("key") is None


def test_a_bad_mirror_is_named_without_its_password(tmp_path):
    with pytest.raises(CarscopeError, match=r"nosuch://place.*CARSCOPE_STORE") as caught:
        DiskStore(tmp_path, "nosuch://me:hunter2@place").get("key")
    assert "hunter2" not in str(caught.value)


def test_pruning_keeps_what_recent_entries_share(tmp_path):
    store = DiskStore(tmp_path)
    store.put("old", VALUES)
    recent = store.put("recent", {"b.json": VALUES["b.json"]})
    os.utime(store.folder / "entries/old", (0, 0))
    with store.in_use(), pytest.raises(CarscopeError, match="A run is using"):
        prune(store, 30)
    assert prune(store, 30).entries == 1
    assert store.get("recent") == recent
    assert usage(store).size == len(store.content(recent.files["b.json"]))
