import pytest
import safetensors.torch
import torch

import carscope
from carscope.paper.cases import digits, shortcut
from carscope.paper.cases.digits import network
from carscope.paper.data import Split
from support import finish, start


@pytest.mark.slow
@pytest.mark.parametrize(("strength", "verdict"), [(1, "used"), (0, "not_used")])
def test_the_mark_is_caught_and_then_gone(home, tmp_path, prefect_url, strength, verdict):
    words = "run", "shortcut", "--study", "usage", "--set", f"shortcut.strength={strength}"
    process = finish(start(home, *words, "--out", tmp_path / "out", PREFECT_API_URL=prefect_url))
    assert f"mark: {verdict}" in process.stdout
    assert "decoy: not_used" in process.stdout

    examples, _ = shortcut.read(shortcut.CASE.locate(None, tmp_path), strength)
    model = network.digits().eval()
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "out/weights.safetensors"))
    before = torch.from_numpy(examples.inputs(examples.rows(Split.TEST)))
    plain = digits.read(digits.CASE.locate(None, tmp_path))[0]
    before[:, 0, :6, 0] = torch.from_numpy(plain.inputs(plain.rows(Split.TEST)))[:, 0, :6, 0]
    after = before.clone()
    after[:, 0, :6, 0] = 1
    true = (model(after).softmax(1) - model(before).softmax(1)).mean(dim=0)[3].item()
    effects = carscope.load(tmp_path / "out").scores.query("concept == 'mark' and label == '3'")
    assert list(effects["effect"]) == pytest.approx([true] * 4, abs=1e-5)
