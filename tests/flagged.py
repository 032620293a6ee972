"""A simulated table in which a flag gives the label away, and its repair."""

import numpy as np
import pandas as pd

import carscope

FLAG = carscope.edits.column("flag", 0, 1)


def rows(count, seed, agree=0.85, share=0.5):
    """The label follows "a". The flag agrees with it as often as ``agree`` says."""
    random = np.random.default_rng(seed)
    y = (random.random(count) < share).astype(int)
    flag = np.where(random.random(count) < agree, y, 1 - y)
    noise = random.normal(size=(2, count))
    return pd.DataFrame({"a": 1.5 * y + noise[0], "b": noise[1], "flag": flag}), y


def repair(model, x, y, concept=FLAG, **more):
    params = {"repair.scan_edits": 0} | more.pop("params", {})
    return carscope.repair(model, x, y, concepts={"c": concept}, params=params, **more)
