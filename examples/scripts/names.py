"""Does a tagger still find a person when the name is less common? The sentences are simulated."""

from transformers import AutoModelForTokenClassification, AutoTokenizer

import carscope

NAME = "dslim/bert-base-NER"
model = AutoModelForTokenClassification.from_pretrained(NAME)
tokenizer = AutoTokenizer.from_pretrained(NAME)
common = ["John", "Mary", "Peter", "Susan", "David", "Anna", "Paul", "Helen", "Mark", "Laura"]
rarer = ["Chidi", "Nomvula", "Xiaoming", "Oluwaseun", "Thandiwe", "Siobhan", "Yerlan", "Anahera"]
swaps = dict(zip(common, [*rarer, "Tenzin", "Quynh"], strict=True))
forms = ["{} signed the lease.", "We had a letter from {}.", "The parcel went to {} on Monday."]
forms += ["Nobody has heard of {}.", "They spoke about {} all evening.", "I like {} very much."]
texts = [form.format(name) for form in forms for name in swaps]

concepts = {"less common name": carscope.edits.words(swaps)}
result = carscope.audit(
    model,
    texts,
    concepts=concepts,
    groups=list(swaps) * len(forms),
    preprocess=tokenizer,
    score=carscope.scores.tokens("PER"),
    studies=["usage"],
    name="BERT NER on simulated sentences",
)
print(result, result.save("out/names"), sep="\n")
