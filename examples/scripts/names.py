"""Does a tagger still find a person when the name is less common? The sentences are simulated."""

from transformers import AutoModelForTokenClassification, AutoTokenizer

import carscope

NAME = "dslim/bert-base-NER"
model, tokenizer = (
    AutoModelForTokenClassification.from_pretrained(NAME),
    AutoTokenizer.from_pretrained(NAME),
)
swaps = {
    "John": "Chidi",
    "Mary": "Nomvula",
    "Peter": "Xiaoming",
    "Susan": "Oluwaseun",
    "David": "Thandiwe",
}
swaps |= {
    "Anna": "Siobhan",
    "Paul": "Yerlan",
    "Helen": "Anahera",
    "Mark": "Tenzin",
    "Laura": "Quynh",
}
forms = ["{} signed the lease.", "We had a letter from {}.", "The parcel went to {} on Monday."]
forms += ["Nobody has heard of {}.", "They spoke about {} all evening.", "I like {} very much."]
texts = [form.format(name) for form in forms for name in swaps]

result = carscope.audit(
    model,
    texts,
    concepts={"less common name": carscope.edits.words(swaps)},
    groups=list(swaps) * len(forms),
    preprocess=tokenizer,
    score=carscope.scores.tokens("PER"),
    studies=["usage"],
    name="BERT NER on simulated sentences",
)
print(result, result.save("out/names"), sep="\n")
