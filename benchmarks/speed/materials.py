"""MNIST, the paper's network trained on it, and its activations. Made once, and kept."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

CONCEPTS = ("loop", "vertical", "horizontal", "curvature")
LAYERS = ("conv1", "conv2", "lin1", "lin2")
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CARSCOPE = [sys.executable, "-P", "-m", "carscope"]


@dataclass(frozen=True)
class Materials:
    folder: Path
    data: Path = Path("data")  # with mnist and the real data sets, as far as it has them

    def prepare(self) -> None:
        if (self.folder / "arrays.npz").exists():
            return
        import carscope
        from carscope.paper.cases.mnist import CASE

        print("Training the paper's MNIST network, once.", file=sys.stderr)
        raw, home = self.folder / "mnist", self.folder / "home"
        given = ["--data", self.data / "mnist"] * (self.data / "mnist").is_dir()
        run([*CARSCOPE, "fetch", "mnist", "--out", raw, *given], home)
        self.train()

        examples, truth = CASE.read(CASE.locate(raw, raw))
        images = examples.inputs(np.arange(len(truth)))
        arrays = {"images": images, "labels": examples.labels}
        arrays["truth"] = truth[list(CONCEPTS)].to_numpy(bool)
        sides, random = arrays["truth"][:60_000].T, np.random.default_rng(0)
        arrays["sets"] = np.array(
            [
                np.concatenate([random.choice(np.flatnonzero(s), 200, False) for s in (has, ~has)])
                for has in sides
            ]
        )
        every = np.concatenate([arrays["sets"].ravel(), np.arange(60_000, 70_000)])
        for layer, rows in carscope.activations(self.model(), images[every], LAYERS).items():
            arrays[layer], arrays[f"{layer} test"] = rows[:1600].reshape(4, 400, -1), rows[1600:]
        photos = self.enlarged(arrays["sets"][0], images)
        wide = carscope.activations(resnet(), photos, "layer3", batch_size=16)["layer3"]
        np.savez(self.folder / "arrays.npz", wide=wide[:, :50_000], **arrays)

    def train(self) -> None:
        """Into the store that the timed run starts from, unless today's code has done so."""
        # These keep all but the training out of it.
        little = "layers=lin2", "concepts.size=20", "concepts.repeats=1", "density.trials=1"
        words = [word for setting in little for word in ("--set", setting)]
        command = [*self.paper_run(self.folder / "trained"), "--study", "accuracy", *words]
        run(command, self.folder / "home")

    def __getitem__(self, name: str) -> Any:
        return np.load(self.folder / "arrays.npz")[name]

    def paper_run(self, out: Path) -> list[Any]:
        data = self.folder / "mnist"
        return [*CARSCOPE, "run", "mnist", "--data", data, "--profile", "paper", "--out", out]

    def model(self) -> Any:
        """Channels last, which is faster on a CPU, for both sides."""
        import safetensors.torch
        import torch

        from carscope.paper.cases.digits.network import mnist

        model = mnist().eval()
        model.load_state_dict(
            safetensors.torch.load_file(self.folder / "trained/weights.safetensors")
        )
        return model.to(memory_format=torch.channels_last)

    def enlarged(self, rows: Any, images: Any = None, side: int = 224) -> Any:
        """Digits at the size and in the colours of photographs."""
        import torch

        small = torch.from_numpy((self["images"] if images is None else images)[rows])
        return torch.nn.functional.interpolate(small, side, mode="bilinear").expand(-1, 3, -1, -1)


SIDES = np.repeat([1, 0], 200)  # of each of the sets


def resnet() -> Any:
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    return model.to(memory_format=torch.channels_last)


def run(command: list[Any], home: Path) -> str:
    shared = ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "CARSCOPE_STORE")
    variables = {name: value for name, value in os.environ.items() if name not in shared}
    variables |= {"CARSCOPE_HOME": str(home)}
    done = subprocess.run(command, env=variables, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return done.stdout.decode()
