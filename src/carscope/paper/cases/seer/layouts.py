"""Which columns of a prostate cancer table play which role."""

from collections.abc import Mapping
from dataclasses import dataclass

from carscope.errors import InputError
from carscope.readers.tables import DataTable

REQUIRED = ("primary", "secondary", "outcome")
FOLLOW_UP_PSA = "PSA_MOST_RECENT_RESULTS"
SEER = (
    "The Surveillance, Epidemiology, and End Results (SEER) Program of the National Cancer "
    "Institute, under its data use agreement."
)
DEATH, RECURRENCE = ("no cancer death", "cancer death"), ("disease-free", "recurred")


@dataclass(frozen=True)
class TableLayout:
    title: str
    credit: str
    classes: tuple[str, str]
    columns: Mapping[str, tuple[str, ...]]  # by role; a row takes the first that it has a value in


_PATTERNS = ("Gleason Patterns Clinical Recode (2010+)",)
LAYOUTS = (
    TableLayout(
        "Prostate cancer deaths in SEER",
        SEER,
        DEATH,
        {
            "age": ("Age at Diagnosis",),
            "psa": ("PSA Lab Value",),
            "positive_cores": ("Number of Cores Positive",),
            "examined_cores": ("Number of Cores Examined",),
            "t_stage": ("T Stage",),
            "primary": ("Primary Gleason",),
            "secondary": ("Secondary Gleason",),
            "outcome": ("cancer related death",),
            "survival": ("Days to death or current survival status",),
        },
    ),
    TableLayout(
        "Prostate cancer deaths in SEER",
        SEER,
        DEATH,
        {
            "age": tuple(f"Age recode with single ages and {top}+" for top in (100, 90, 85)),
            "psa": ("PSA Lab Value Recode (2010+)",),
            "positive_cores": ("Number of Cores Positive Recode (2010+)",),
            "examined_cores": ("Number of Cores Examined Recode (2010+)",),
            "t_stage": (
                "Derived AJCC T, 7th ed (2010-2015)",
                "Derived SEER Combined T (2016-2017)",
                "Derived EOD 2018 T Recode (2018+)",
                "Derived EOD 2018 T (2018+)",
            ),
            "primary": _PATTERNS,
            "secondary": _PATTERNS,
            "outcome": ("SEER cause-specific death classification",),
            "survival": ("Survival months",),
            "patient": ("Patient ID",),
        },
    ),
    TableLayout(
        "Prostate cancer recurrence in TCGA",
        "The Cancer Genome Atlas Research Network (TCGA-PRAD), as distributed by cBioPortal.",
        RECURRENCE,
        {
            "age": ("AGE",),
            "t_stage": ("PATH_T_STAGE",),  # known at surgery, as its Gleason patterns are
            "primary": ("GLEASON_PATTERN_PRIMARY",),
            "secondary": ("GLEASON_PATTERN_SECONDARY",),
            "outcome": ("DFS_STATUS",),
            "patient": ("PATIENT_ID",),
        },
    ),
)
OTHER = TableLayout("Prostate cancer outcomes", "Your own table.", ("no event", "event"), {})
KNOWN_COLUMNS = [name for layout in LAYOUTS for names in layout.columns.values() for name in names]


def settle(table: DataTable, chosen: Mapping[str, str]) -> tuple[TableLayout, dict[str, list[str]]]:
    """The table's layout, and its columns by role. ``chosen`` has "auto", "none" or a column."""

    def present(layout: TableLayout, role: str) -> list[str]:
        return [name for name in layout.columns.get(role, ()) if table.has(name)]

    layout = max(LAYOUTS, key=lambda known: sum(bool(present(known, role)) for role in REQUIRED))
    # An outcome's column alone, such as cBioPortal's, does not say whose data it is.
    layout = layout if present(layout, "primary") else OTHER
    columns = {
        role: present(layout, role) if name == "auto" else [table.find(name)]
        for role, name in chosen.items()
        if name.lower() != "none"
    }
    for role in REQUIRED:
        if not columns.get(role):
            what = "the outcome" if role == "outcome" else f"the {role} Gleason pattern"
            raise InputError(
                f"No column of {table.name} is known to hold {what}. Name it with --set "
                f"seer.{role}=COLUMN. It has: {', '.join(table.frame.columns[:40])}."
            )
    if chosen["outcome"] != "auto" and columns["outcome"] != present(layout, "outcome"):
        layout = TableLayout(OTHER.title, layout.credit, OTHER.classes, layout.columns)
    return layout, {role: names for role, names in columns.items() if names}
