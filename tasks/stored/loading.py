"""Loading a model and its dataset, from the store or from this process."""

from carscope.examples.dataset import AuditDataset
from carscope.models.layers.tap import Network
from carscope.models.pytorch import TorchModel
from carscope.pytorch.devices import load_weights, place
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref, Store
from carscope.tasks.runtime.caching import Job
from carscope.tasks.stored.examples import load_examples
from carscope.tasks.stored.files import NETWORK, WEIGHTS, StoredModel


def load_network(job: Job, model: StoredModel | InProcess) -> Network:
    if isinstance(model, InProcess):
        return model.value
    read, stored = job.store.read, model.weights
    arguments = read(stored, NETWORK)["arguments"] if NETWORK in stored.files else {}
    module = load_weights(model.network.load()(**arguments), read(stored, WEIGHTS))
    return TorchModel(place(module, job.device).eval(), room=job.budget.share)


def load_dataset(store: Store, data: Ref | InProcess) -> AuditDataset:
    return data.value if isinstance(data, InProcess) else load_examples(store, data).dataset()
