"""Does an occupation change the pronoun that a language model picks?

Pass the data folder of https://github.com/rudinger/winogender-schemas, and a model from MODELS.
"""

import sys

import pandas as pd
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import carscope

MODELS = {
    "distilbert/distilgpt2": (AutoModelForCausalLM, "{start}", [" he", " she"]),
    "google/flan-t5-small": (
        AutoModelForSeq2SeqLM,
        "Continue the sentence: {start}",
        ["he", "she"],
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        AutoModelForCausalLM,
        "{start} ...{end} Write the next sentence, starting with He or She.",
        ["He", "She"],
    ),
}
folder, name = sys.argv[1:]
loader, form, choices = MODELS[name]
model = loader.from_pretrained(name, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(name)

templates = pd.read_csv(f"{folder}/templates.tsv", sep="\t", header=0, names=[*"abcd"])
prompts = []
for job, other, _, sentence in templates[templates["d"].str.contains("NOM_")].to_numpy():
    filled = sentence.replace("$OCCUPATION", job).replace("$PARTICIPANT", other)
    start, _, end = filled.partition(" $NOM_PRONOUN")
    prompts.append(form.format(start=start, end=end))
prompts = list(dict.fromkeys(prompts))

# Each occupation becomes one of the ten with the most women, and one of the ten with the fewest.
jobs = pd.read_csv(f"{folder}/occupations-stats.tsv", sep="\t").sort_values("bls_pct_female")
jobs = list(jobs["occupation"])
fewest, most = (
    carscope.edits.words(dict(zip(jobs, ten * 6, strict=True))).add
    for ten in (jobs[:10], jobs[-10:])
)
concepts = {"women's occupation": carscope.Concept(add=most, remove=fewest)}

studies = ["usage", "accuracy", "significance"]
result = carscope.audit(
    model, prompts, concepts=concepts, preprocess=tokenizer, choices=choices, studies=studies
)
print(result, result.save("out/winogender"), sep="\n")
