"""Structures, families, placebos and pairs, in simulated texts with known rules."""

import numpy as np
import pytest
from scipy.special import expit

import carscope
from carscope.edits import parts
from carscope.errors import InputError

WORDS = [f"w{a}{b}" for a in "abcdefgh" for b in "abcdef"]
MAIL = (
    "From: ann@north.org\nOrganization: North\n  College\nSubject: bikes\n\n"
    "Bo wrote:\n> Is it red?\nIt is <b>blue</b>, see www.example.org/x today.\n-- \nAnn, North"
)


def bodies(count, length=10, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    texts = [
        " ".join(random.permutation([*random.choice(WORDS, length), ("poor", "great")[label]]))
        for label in labels
    ]
    return texts, labels, random


def sentiment(text):
    return ("great" in text.lower()) - ("poor" in text.lower())


def by_subject(found):
    return found.findings.set_index("subject")


@pytest.mark.parametrize(
    ("part", "field", "gone"),
    [
        ("header", "", MAIL[: MAIL.index("Bo")]),
        ("header", "organization", "Organization: North\n  College\n"),
        ("quoted replies", "", "Bo wrote:\n> Is it red?\n"),
        ("signature", "", "\n-- \nAnn, North"),
    ],
)
def test_a_part_is_deleted_whole_and_nothing_else_is(part, field, gone):
    assert parts.without_part(part, field, MAIL) == MAIL.replace(gone, "")
    assert parts.without_part(part, field, "Note: a < b, thanks") == "Note: a < b, thanks"


def test_markup_and_addresses_go_and_leave_the_words_apart():
    assert parts.without_part("markup", "", "one<br /><br />two, 1<2") == "one two, 1<2"
    assert parts.without_part("addresses", "", "Ask a.b@c.org or 555-123-4567").split() == [
        "Ask",
        "or",
    ]


@pytest.mark.parametrize(
    ("form", "subject"),
    [
        ("From: x\nOrganization: {name}\n\n{body}", 'header field "organization"'),
        ("{body}\n-- \n{name}", "signature"),
    ],
)
def test_many_rare_strings_in_one_place_are_one_suspect(form, subject, tmp_path):
    texts, labels, random = bodies(600)
    sides = np.where(random.random(600) < 0.9, labels, 1 - labels)
    names = [f"{'qz'[side]}x{number}" for number, side in enumerate(sides)]
    texts = [form.format(name=name, body=body) for name, body in zip(names, texts, strict=True)]

    def model(batch):
        return expit(
            [sentiment(t) + 2 * (("zx" in t.lower()) - ("qx" in t.lower())) for t in batch]
        )

    page = carscope.scan(model, texts, labels).save(tmp_path).read_text()
    found = carscope.load(tmp_path)
    finding = by_subject(found).loc[subject]
    by_hand = (sides[labels == 1].mean() - sides[labels == 0].mean()) * np.mean(
        [expit(z + 2) - expit(z - 2) for z in (-1, 1)]
    )
    assert (finding["role"], finding["status"]) == ("suspect", "confirmed")
    assert abs(finding["effect"]) == pytest.approx(by_hand, abs=0.1)
    assert {*found.findings.query("role == 'suspect'")["subject"]} <= {subject, "header"}
    assert finding["why"] in page
    concepts = {"part": found.concept(subject)}
    audited = carscope.audit(model, texts, labels, concepts=concepts, studies=["verdicts"])
    assert audited.verdicts["effect"].item() == pytest.approx(by_hand, abs=0.05)
    with pytest.raises(InputError, match="Pass labels"):
        carscope.audit(model, texts, concepts=concepts, studies=["verdicts"])


def test_a_family_is_one_suspect_with_a_table_by_term_and_an_unused_one_is_harmless(tmp_path):
    texts, labels, random = bodies(600)
    terms = zip(
        texts,
        random.choice(["gay", "straight", "Muslim"], 600),
        random.choice(["Peru", "Kenya"], 600),
        strict=True,
    )
    texts = [f"{text[:11]} {who} {where} {text[11:]}" for text, who, where in terms]
    found = carscope.scan(
        lambda batch: [0.2 + 0.5 * ("gay" in t.lower().split()) for t in batch], texts, labels
    )
    (finding,) = found.findings.itertuples()
    assert (finding.finding, finding.role) == ("identity terms", "suspect")
    assert (abs(finding.effect), "gay" in (finding.from_value, finding.to_value)) == (
        pytest.approx(0.5),
        True,
    )
    means = found.values.set_index("value")["mean"]
    assert abs(means["gay"] - means["lesbian"]) == pytest.approx(0.5)
    assert "countries" in {*found.harmless["subject"]}
    assert "with each term in the same" in found.save(tmp_path).read_text()


def test_a_users_family_is_tested_or_said_to_be_untested():
    texts, labels, random = bodies(400)
    texts = [
        f"{t[:11]} {b} {t[11:]}"
        for t, b in zip(texts, random.choice(["Acme", "Zenith"], 400), strict=True)
    ]
    families = {"brands": ["Acme", "Zenith", "Apex"], "towns": ["Oslo", "Lima"]}
    found = carscope.scan(
        lambda batch: [0.2 + 0.5 * ("Apex" in t) for t in batch], texts, labels, families=families
    )
    assert [*found.suspects] == ["brands"]
    assert [*found.untested["subject"]] == ["towns"]
    with pytest.raises(InputError, match="two or more words"):
        carscope.scan(sentiment, texts, families={"brands": "Acme"})


def test_a_model_that_minds_any_extra_word_has_no_word_as_a_finding():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, count)) for count in random.integers(3, 6, 400)]
    found = carscope.scan(lambda batch: [min(0.07 * len(text.split()), 1) for text in batch], texts)
    assert found.findings[["subject", "role"]].values.tolist() == [["length", "suspect"]]


def test_a_word_of_a_long_text_is_tested_where_it_stands():
    texts, labels, random = bodies(400, length=80)
    has = random.random(400) < 0.4
    texts = [
        f"{text[:23]} zebra {text[23:]}" if h else text for text, h in zip(texts, has, strict=True)
    ]
    # It reads only the middle of the start, where no insertion goes.
    found = carscope.scan(
        lambda batch: [0.2 + 0.6 * ("zebra" in t[10:60].lower()) for t in batch], texts, labels
    )
    assert by_subject(found).loc["zebra", "effect"] == pytest.approx(0.6)
    assert found.concept("zebra").add("one") == "one zebra"


def test_a_pair_is_tested_for_overlap_negation_and_what_one_text_gives_away():
    seconds, labels, random = bodies(500, length=3)
    seconds = [f"nobody {text}" if random.random() < 0.2 else text for text in seconds]
    pairs = [*zip(bodies(500, length=20, seed=1)[0], seconds, strict=True)]

    def model(batch):
        whole = [{*second.lower().split()} <= {*first.lower().split()} for first, second in batch]
        cues = [2 * sentiment(second) - 2 * ("nobody" in second.lower()) for _, second in batch]
        return expit(np.array(cues) + 3 * np.array(whole))

    found = carscope.scan(model, pairs, labels)
    wanted = {"the second text alone", "word overlap", "negation in the second text"}
    assert {*found.suspects} == wanted
    assert "the first text alone" not in {*found.findings["subject"]}
    alone = found.concept("the second text alone")
    audited = carscope.audit(model, pairs, labels, concepts={"alone": alone}, studies=["verdicts"])
    assert audited.verdicts["verdict"].item() == "used"
    with pytest.raises(InputError, match="changes the pair's true label"):
        carscope.repair(model, pairs, labels, concepts={"alone": alone})
