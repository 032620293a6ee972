import pytest

from carscope.cli import overrides
from carscope.cli.main import build_parser
from carscope.config.params import KEYS
from carscope.errors import InputError
from carscope.paper.case import find_case
from carscope.paper.request import Request, resolve_case
from carscope.util.discovery import all_cases
from support import ROOT

TEXT = "# café\nseed: 3\ntrain:\n  learning_rate: 1e-3\n"


def params(case="mnist", **chosen):
    return resolve_case(find_case(case), chosen)


@pytest.mark.parametrize("case", all_cases())
@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_the_projects_file_lists_every_key_and_changes_nothing(case, profile):
    listed = overrides.from_file(ROOT / "params.yaml")
    assert sorted(listed) == sorted(KEYS)
    assert params(case, **listed | {"profile": profile}) == params(case, profile=profile)


def test_the_paper_profile_has_the_papers_settings():
    paper = params(profile="paper")
    assert (paper.train.epochs, paper.train.patience, paper.train.batch_size) == (50, 10, 120)
    assert (paper.concepts.repeats, paper.density.trials) == (10, 1000)
    assert paper.attribution.examples == "all"


def test_the_birds_network_decides_its_layers_and_training():
    quick, paper = params("cub"), params("cub", profile="paper")
    assert (quick.layers, quick.train.optimizer) == (("layer3", "avgpool"), "adam")
    assert paper.layers == ("Mixed_5d", "Mixed_6e", "Mixed_7b", "Mixed_7c", "avgpool")
    assert (paper.train.optimizer, paper.train.epochs, paper.train.patience) == ("sgd", 1000, 50)
    assert (paper.concepts.repeats, paper.significance.permutations) == (1, 25)
    other = params("cub", profile="paper", **{"cub.model": "resnet50", "layers": "avgpool,layer4"})
    assert (other.layers, other.train.optimizer) == (("layer4", "avgpool"), "sgd")


def test_a_name_in_set_stays_text():
    words = ["seer.age=Age: years #1", "seer.event=1", "attribution.concepts=a::b,0.10"]
    chosen = params("seer", **overrides.from_assignments(words))
    assert (chosen.seer.age, chosen.seer.event) == ("Age: years #1", "1")
    assert chosen.attribution.concepts == ("a::b", "0.10")


def test_layers_are_put_in_order_of_depth():
    assert params(layers="lin2, conv1").layers == ("conv1", "lin2")


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        b"seed: 3\ntrain.learning_rate: 0.001\ncar:\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "p.yaml").write_bytes(content)
    assert overrides.from_file(tmp_path / "p.yaml") == {"seed": 3, "train.learning_rate": 0.001}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trian:\n  epochs: 3", "Did you mean 'train.epochs'"),
        ("epochs: 3", "Did you mean 'train.epochs'"),
        ("Seed: 3", "Did you mean 'seed'"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("train.epochs: 1\ntrain: {epochs: 2}", "set twice"),
        ("train:\n\tepochs: 3", "line 2.*indent with spaces"),
        ("train: 3", "is a group"),
        ("seed=3", "'key: value'"),
        ("seed: true", "seed cannot be True"),
        ("seed: 1.5", "seed cannot be 1.5"),
        ("car: {C: .nan}", "car.C cannot be nan"),
        ("car:\n  C: 0,5", "car.C cannot be '0,5'"),
        ("car: {gamma: wide}", "'scale' or 'median', or .* number"),
        ("concepts: {size: 3}", "greater than or equal to 20"),
        ("layers: [lin3]", "Unknown layer 'lin3'"),
        ("profile: papr", "Did you mean 'paper'"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        params(**overrides.from_file(tmp_path / "p.yaml"))


def test_the_reports_command_asks_for_the_same_run(tmp_path):
    chosen = {"profile": "paper", "layers": ["lin1", "lin2"], "car.gamma": 1e-5, "seed": 4}
    request = Request.checked("digits", ["global", "accuracy"], chosen, None, tmp_path)
    parsed = build_parser().parse_args(request.command()[1:])
    again = {"profile": parsed.profile} | overrides.from_assignments(parsed.set)
    assert Request.checked(parsed.case, parsed.study, again, None, tmp_path) == request
