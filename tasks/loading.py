"""A model and its examples as studies take them, from the store or from this process."""

from carscope.devices import load_weights, place
from carscope.method.tap import Network
from carscope.pool import Pool
from carscope.storage.keys import Live
from carscope.storage.store import Ref, Store
from carscope.tasks.cached import Job
from carscope.tasks.example_files import load_examples
from carscope.tasks.stored import NETWORK, WEIGHTS, Model


def load_network(job: Job, model: Model | Live) -> Network:
    if isinstance(model, Live):
        return model.value
    arguments = (
        job.store.read(model.weights, NETWORK)["arguments"]
        if NETWORK in model.weights.files
        else {}
    )
    module = load_weights(model.network.load()(**arguments), job.store.read(model.weights, WEIGHTS))
    return Network(place(module, job.device).eval(), room=job.budget.share)


def load_pool(store: Store, data: Ref | Live) -> Pool:
    return data.value if isinstance(data, Live) else Pool.of(load_examples(store, data))
