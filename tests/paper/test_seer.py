import numpy as np
import pandas as pd
import pytest
from runs import page_of, prepared, run_here
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from carscope.config.params import SeerParams
from carscope.errors import InputError
from carscope.paper.cases import seer
from carscope.paper.cases.seer import simulation
from carscope.paper.data import Split


@pytest.fixture(scope="module")
def patients():
    """Simulated, with enough deaths for a small table."""
    cohort = simulation.cohort()
    return pd.concat([cohort[:400], cohort[cohort["outcome"] == 1][-40:]], ignore_index=True)


@pytest.fixture
def tcga(data_root):
    return data_root / "prostate/tcga_prad_clinical.tsv"


def as_the_authors(patients):
    names = {
        "age": "Age at Diagnosis",
        "psa": "PSA Lab Value",
        "t_stage": "T Stage",
        "primary": "Primary Gleason",
        "secondary": "Secondary Gleason",
        "positive_cores": "Number of Cores Positive",
        "examined_cores": "Number of Cores Examined",
        "outcome": "cancer related death",
    }
    more = {"Grade": 9, "Days to death or current survival status": 100}
    return patients.rename(columns=names).assign(**more)


def as_seer_stat(patients):
    def worded(column, form, missing):
        return patients[column].map(
            lambda value: missing if np.isnan(value) else form.format(value)
        )

    early = patients.index % 2 == 0
    return pd.DataFrame(
        {
            "Patient ID": 70_000 + patients.index,
            "Age recode with single ages and 90+": worded("age", "{:02.0f} years", "").replace(
                "90 years", "90+ years"
            ),
            "PSA Lab Value Recode (2010+)": worded(
                "psa", "{}", "Test ordered, results not in chart"
            ),
            "Gleason Patterns Clinical Recode (2010+)": worded(
                "primary", "Primary pattern {}, ", ""
            )
            + worded("secondary", "secondary pattern {}", ""),
            "Number of Cores Positive Recode (2010+)": worded(
                "positive_cores", "{:.0f}", "Blank(s)"
            ),
            "Number of Cores Examined Recode (2010+)": worded(
                "examined_cores", "{:.0f}", "Not documented; not assessed; unknown"
            ),
            "Derived AJCC T, 7th ed (2010-2015)": patients["t_stage"].where(early, "Blank(s)"),
            "Derived SEER Combined T (2016-2017)": (
                "c" + patients["t_stage"].str[1:].str.upper()
            ).mask(early, "Blank(s)"),
            "SEER cause-specific death classification": patients["outcome"].map(
                {0: "Alive or dead of other cause", 1: "Dead (attributable to this cancer dx)"}
            ),
            "Survival months": "0012",
        }
    )


def read(path, table=None, save=None, **columns):
    if table is not None:
        table.to_csv(path, index=False, **save or {})
    return seer.read(seer.locate(path, None), **dict(SeerParams(**columns)))


def test_grades_follow_the_formula():
    pairs = np.array(
        [(2, 4), (3, 3), (3, 4), (4, 3), (3, 5), (4, 4), (5, 4), (5, 5), (2, 5), (np.nan, 4)]
    )
    assert list(seer.grade(*pairs.T)) == [1, 1, 2, 3, 4, 4, 5, 5, 0, 0]


def test_the_simulated_cohort_has_the_papers_shape():
    examples, truth = seer.read({})
    assert examples.values.shape == (171_942, 21)
    assert 0.02 < examples.labels.mean() < 0.03
    assert np.all(np.diff([examples.labels[truth[grade]].mean() for grade in truth]) > 0)
    assert examples.origin.marks == ("simulated",)
    with pytest.raises(InputError, match="Pass the table with --data"):
        seer.read({}, age="Age")


def test_every_layout_gives_the_same_patients(patients, tmp_path):
    expected, grades = read(tmp_path / "a.csv", as_the_authors(patients))
    assert np.array_equal(expected.values[:, 1], patients["psa"], equal_nan=True)
    assert expected.origin.marks == ()
    own = patients.assign(outcome=patients["outcome"].map({0: "well", 1: "relapse"}))
    for examples, truth in (
        read(tmp_path / "b.txt", as_seer_stat(patients), {"sep": "\t"}),
        read(tmp_path / "c.csv", as_the_authors(patients), {"sep": ";", "decimal": ","}),
        read(tmp_path / "d.csv", own, event="Relapse", **{role: role for role in patients}),
    ):
        assert np.array_equal(examples.values, expected.values, equal_nan=True)
        assert np.array_equal(examples.labels, expected.labels)
        assert truth.equals(grades)


def test_bounds_are_their_numbers_and_unusable_rows_are_counted(patients, tmp_path):
    table = as_seer_stat(patients)
    table.iloc[:2, 2] = ["0.1 or less nanograms/milliliter (ng/ml)", "98.0 ng/ml or greater"]
    table.iloc[2, 3] = "Primary pattern 3, secondary pattern unknown"
    table.iloc[3:5, 8] = ["Dead (missing/unknown COD)", "N/A not first tumor"]
    table.iloc[5, 9] = "0000"
    examples, _ = read(tmp_path / "a.csv", table)
    assert list(examples.values[:2, 1]) == [0.1, 98]
    assert len(examples.labels) == len(patients) - 4
    assert examples.origin.notes == (
        "Left out, with no survival time: 1 row.",
        "Left out, with no known outcome: 2 rows.",
        "Left out, with no grade: 1 row.",
    )


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("Age at Diagnosis", "65-69 years", "must hold numbers.*line 4"),
        ("Age at Diagnosis", 999, "line 4.*from 0 to 120"),
        ("Primary Gleason", 7, "line 4.*from 1 to 5"),
        ("T Stage", 150, "line 4.*not a T stage"),
        ("cancer related death", "maybe", "line 4.*seer.event"),
    ],
)
def test_a_bad_cell_is_named(patients, tmp_path, column, value, message):
    table = as_the_authors(patients).astype(object)
    table.loc[2, column] = value
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", table)


def test_a_patients_rows_stay_together(patients, tmp_path):
    table = as_seer_stat(patients).assign(**{"Patient ID": patients.index // 2})
    examples, _ = read(tmp_path / "a.csv", table)
    assert np.array_equal(examples.splits[::2], examples.splits[1::2])
    assert 40 <= len(examples.rows(Split.TEST)) <= 48


def test_imputing_scaling_and_oversampling_use_training_rows_only(patients, tmp_path):
    as_the_authors(patients).to_csv(tmp_path / "a.csv", index=False)
    examples, _ = prepared(tmp_path, "seer", tmp_path / "a.csv")
    numbers, rows = patients[list(seer.NUMBERS)], examples.rows(Split.TRAIN)
    theirs = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()).fit(
        numbers.iloc[rows]
    )
    assert examples.values[: len(patients), :4] == pytest.approx(
        theirs.transform(numbers), abs=1e-5
    )
    assert examples.labels[examples.rows(Split.TRAIN, Split.RESAMPLED)].mean() == 0.5
    copies = {row.tobytes() for row in examples.values[examples.rows(Split.RESAMPLED)]}
    assert copies <= {row.tobytes() for row in examples.values[rows]}


def test_another_real_table_needs_its_columns_named(tcga):
    path = tcga.with_name("mskcc_2014_clinical.tsv")
    with pytest.raises(InputError, match=r"seer.primary=COLUMN"):
        read(path)
    patterns = {"primary": "BIOPSY_GLEASON_SCORE_1", "secondary": "BIOPSY_GLEASON_SCORE_2"}
    examples, truth = read(
        path, outcome="DFS_STATUS", psa="PSA", t_stage="PATH_T_STAGE", **patterns
    )
    assert (list(truth.sum()), examples.labels.sum()) == ([48, 32, 11, 10, 3], 24)


def test_tcga_leaves_out_its_leak_and_has_wide_intervals(tcga, tmp_path):
    examples, _ = read(tcga)
    assert (len(examples.labels), examples.labels.sum()) == (494, 91)
    assert "PSA" not in examples.features
    assert "flattered" in read(tcga, psa="PSA_MOST_RECENT_RESULTS")[0].origin.notes[0]

    result = run_here(tmp_path, "seer", ["grading"], tcga)
    grades = result.tables["grading_accuracy"].set_index("concept")
    assert grades.loc["grade_1", "examples"] == 90
    assert (grades["accuracy_high"] - grades["accuracy_low"])["grade_1"] > 0.04
    recurred = result.tables["grading_outcomes"].query("label == 'recurred'")
    assert set(recurred["examples"]) == {9}
    assert (recurred["tcar_high"] - recurred["tcar_low"]).min() > 0.3
    assert "TCGA-" not in page_of(result).replace("TCGA-PRAD", "")
