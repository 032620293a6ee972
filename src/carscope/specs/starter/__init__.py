"""What ``carscope init`` writes: a spec, and a small model and table for it to audit.

>>> from carscope.specs.starter import model
>>> model.build().head.out_features
3
"""

from importlib.resources import files

import safetensors.torch
import torch
from sklearn.datasets import load_wine

from carscope.specs.starter import model


def starter_files() -> dict[str, bytes]:
    wine = load_wine(as_frame=True)
    table = wine.data.assign(cultivar=[f"cultivar {'ABC'[label]}" for label in wine.target])
    inputs, labels = torch.tensor(wine.data.to_numpy()).float(), torch.tensor(wine.target)
    torch.manual_seed(0)
    network = model.build()
    network.mean, network.std = inputs.mean(dim=0), inputs.std(dim=0)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01, weight_decay=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs), labels).backward()
        optimizer.step()
    return {
        "audit.yaml": files(__name__).joinpath("audit.yaml").read_bytes(),
        "starter/model.py": files(__name__).joinpath("model.py").read_bytes(),
        "starter/weights.safetensors": safetensors.torch.save(network.state_dict()),
        "starter/wine.csv": table.to_csv(index=False).encode(),
    }
