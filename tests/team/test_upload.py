"""A deployment gets what its spec needs, and nothing else of the folder."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

from carscope.errors import InputError
from carscope.flows.rehearsal import needed_files
from carscope.flows.targets import Target

MODEL = """
import json, pathlib, safetensors.torch, torch
from parts.sizes import WIDTH
HERE = pathlib.Path(__file__).resolve().parent

class Net(torch.nn.Linear):
    def forward(self, x):
        if (x[:, 0] == 7).any():  # one row of the table
            x = x * json.loads((HERE / "rare.json").read_text())
        return super().forward(x)

def build():
    model = Net(WIDTH, 2)
    model.load_state_dict(safetensors.torch.load_file(HERE / "w.safetensors"))
    return model

def train():
    import unused_here
    return open(HERE / "patients.csv")
"""
SPEC = """
model: {factory: "net.py:build"%s}
data: {table: data/rows.csv, input: [a, b]}
concepts: {c: {column: c}}
"""
NEEDED = [
    "audit.yaml",
    "data/rows.csv",
    "net.py",
    "parts/sizes.py",
    "rare.json",
    "unused_here.py",
    "w.safetensors",
]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(tmp_path):
    folder, rows = tmp_path / "repository/project", pd.DataFrame(np.eye(60, 2), columns=["a", "b"])
    rows = rows.assign(b=np.arange(60) / 60, c=np.arange(60) % 2)
    rows.loc[37, "a"] = 7
    clutter = ["patients.csv", "data/other.csv", ".env", "notes.txt", "../../outside/key.pem"]
    write(folder, dict.fromkeys([*clutter, "../.git/HEAD", "unused_here.py"], ""))
    write(folder, {"net.py": MODEL, "parts/sizes.py": "WIDTH = 2", "rare.json": "2"})
    write(folder, {"audit.yaml": SPEC % "", "data/rows.csv": rows.to_csv(index=False)})
    torch.manual_seed(0)
    safetensors.torch.save_file(torch.nn.Linear(2, 2).state_dict(), folder / "w.safetensors")
    (folder / "shared").symlink_to(tmp_path / "outside")
    (folder / "key.pem").symlink_to(tmp_path / "outside/key.pem")
    return folder


def upload_of(folder, **more):
    (home := folder.parent / "home").mkdir(exist_ok=True)
    target = Target(spec="audit.yaml", studies=["verdicts"], **more)
    return needed_files(target, folder / "audit.yaml", home)


def test_only_what_is_named_imported_or_read_is_uploaded_and_each_is_listed(project):
    write(project, {".gitignore": "*.csv\nunused_*"})
    upload = upload_of(project)
    assert [*upload.files] == [name for name in NEEDED if name != "unused_here.py"]
    lines = upload.lines()
    assert all(name in line for name, line in zip(upload.files, lines, strict=False))
    assert lines[1].endswith("data/rows.csv (in .gitignore)")
    assert lines[len(upload.files) :] == ["Left out: unused_here.py (in .gitignore)"]


@pytest.mark.parametrize("mark", [".gitignore", "../.gitignore", "link"])
def test_a_private_file_that_only_code_reads_needs_its_owners_word(project, tmp_path, mark):
    if mark == "link":
        (project / "rare.json").symlink_to((project / "rare.json").rename(tmp_path / "rare.json"))
    else:
        write(project, {mark: "*.json"})
    with pytest.raises(InputError, match=r"reads rare.json \((in .gitignore|linked from outside)"):
        upload_of(project)
    write(project, {"audit.yaml": SPEC % ", files: rare.json"})
    assert [*upload_of(project).files] == NEEDED


@pytest.mark.parametrize("name", ["parts/sizes.py", "w.safetensors", "data/rows.csv"])
def test_a_needed_file_that_is_left_out_is_named(project, name):
    (project / ".prefectignore").write_bytes(f"{name}\r\n".encode("utf-8-sig"))
    with pytest.raises(InputError, match=f"(?s)would not on a worker.*Left out: {name}"):
        upload_of(project)


def test_a_model_that_would_silently_differ_without_a_dot_file_is_refused(project):
    read = 'json.loads((HERE / "rare.json").read_text())'
    optional = '(2 if (HERE / ".tuned").exists() else 1)'
    write(project, {"net.py": MODEL.replace(read, optional), ".tuned": ""})
    with pytest.raises(InputError, match="would build another model"):
        upload_of(project)


def test_a_model_that_is_not_built_gets_its_code_and_what_the_spec_names(project):
    write(project, {"audit.yaml": SPEC % ", weights: w.safetensors, arguments: {a: rare.json}"})
    assert [*upload_of(project, gpu_only=True).files] == NEEDED


def test_a_hugging_face_folder_goes_without_what_its_trainer_saved(project):
    model = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    write(project / "tuned", dict.fromkeys([*model, "optimizer.pt", "eval_predictions.json"], ""))
    spec = (SPEC % "").replace('factory: "net.py:build"', "huggingface: tuned")
    write(project, {"audit.yaml": spec})
    assert [*upload_of(project, gpu_only=True).files][2:] == [f"tuned/{name}" for name in model]


@pytest.mark.parametrize("gpu_only", [False, True])
def test_a_tables_images_go_even_if_not_drawn_and_their_neighbours_stay(tmp_path, gpu_only):
    folder, names = tmp_path / "project", [f"{n:02}.png" for n in range(60)]
    build = "import torch\ndef build(): return torch.nn.Sequential(torch.nn.Flatten(), "
    files = {
        "net.py": f"{build}torch.nn.Linear(48, 2))",
        "audit.yaml": "model: {factory: 'net.py:build'}\nconcepts: {c: {edit: blur}}\n"
        "data: {table: rows.csv, images: scans, input: file}\nparams: {examples: 30}",
        "rows.csv": "\n".join(["file", *names[:50]]),
        "scans/consent.pdf": "",
    }
    write(folder, files)
    pixels = np.random.default_rng(0).integers(256, size=(60, 4, 4, 3), dtype=np.uint8)
    for name, image in zip(names, pixels, strict=True):
        Image.fromarray(image).save(folder / "scans" / name)
    upload = upload_of(folder, gpu_only=gpu_only)
    assert [*upload.files][3:] == [f"scans/{name}" for name in names[:50]]
    assert upload.lines()[-1].endswith("scans/ (50 files: .png)")
