"""Write simulated review sentences into data/, by filling in templates."""

import csv
import random
from itertools import product
from pathlib import Path

THINGS = {
    "film": ["plot", "acting", "script", "soundtrack", "ending", "editing", "cast", "dialogue"],
    "food": ["soup", "bread", "pasta", "dessert", "coffee", "salad", "sauce", "curry"],
}
OPINIONS = {
    "positive": ["good", "excellent", "wonderful", "enjoyable", "memorable", "delightful"],
    "negative": ["bad", "awful", "dull", "bland", "terrible", "disappointing"],
}
TEMPLATES = ["The {} was {}.", "I thought the {} was {}.", "To be honest, the {} is {}."]


def main(data: Path) -> None:
    rows = [
        (template.format(thing, opinion), sentiment, topic, thing, template, opinion)
        for topic, sentiment, template in product(THINGS, OPINIONS, TEMPLATES)
        for thing, opinion in product(THINGS[topic], OPINIONS[sentiment])
    ]
    random.Random(0).shuffle(rows)
    data.mkdir(exist_ok=True)
    with (data / "reviews.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["text", "sentiment", "topic", "thing"])
        csv.writer(file).writerows(row[:4] for row in rows[:300])
    praise = [row[3:] for row in rows[300:] if row[1] == "positive"][:60]
    for name, word in {"negated": "not ", "plain": ""}.items():
        lines = [template.format(thing, word + opinion) for thing, template, opinion in praise]
        (data / f"{name}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(__file__).parent / "data")
