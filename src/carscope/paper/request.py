"""A checked request to run a case: its studies, parameters and data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carscope.config.params import CASE_GROUPS, Params, as_text, resolve
from carscope.config.studies import in_order
from carscope.paper.case import Case, find_case, taken_by
from carscope.readers.raw_files import Sources


@dataclass(frozen=True)
class Request:
    """A checked case, studies and parameters, with the data that they apply to."""

    case: str
    studies: tuple[str, ...]
    params: Params
    sources: Sources

    @classmethod
    def checked(
        cls,
        case_name: str,
        studies: Sequence[str],
        overrides: Mapping[str, Any],
        data: Path | Sources | None,
        home: Path,
    ) -> "Request":
        """Check a request. ``data`` is where to look for the raw files, or those files."""
        case = find_case(case_name)
        ordered = in_order(studies, case.studies)
        # One file of parameters may serve every case.
        applicable = {
            key: value for key, value in overrides.items() if _applies(key, case.settings)
        }
        params = resolve_case(case, applicable)
        if isinstance(data, Mapping):
            return cls(case_name, ordered, params, data)
        settings = taken_by(case.locate, _settings(case, params))
        sources = case.locate(data, home / "downloads" / case_name, **settings)
        return cls(case_name, ordered, params, sources)

    def parameters(self) -> dict[str, Any]:
        """List the parameters by their dotted keys, without those of other cases."""
        group = find_case(self.case).settings
        return {key: value for key, value in self.params.flat().items() if _applies(key, group)}

    def case_settings(self) -> dict[str, Any]:
        case = find_case(self.case)
        return taken_by(case.read, _settings(case, self.params))

    def command(self) -> list[str]:
        """The shortest command line that asks for the same."""
        case, profile = find_case(self.case), self.params.profile
        words = ["carscope", "run", self.case]
        if self.studies == in_order(["all"], case.studies):
            words += ["--study", "all"]
        elif self.studies != case.studies:
            words += [word for study in self.studies for word in ("--study", study)]
        if profile != "quick":
            words += ["--profile", profile]
        chosen = self.params.flat()
        # The case's own settings may change the other defaults.
        special = {key: v for key, v in chosen.items() if key.startswith(f"{case.settings}.")}
        plain = resolve_case(case, {"profile": profile}).flat()
        defaults = resolve_case(case, {"profile": profile, **special}).flat()
        defaults |= {key: plain[key] for key in special}
        for key, value in chosen.items():
            if value != defaults[key]:
                words += ["--set", f"{key}={as_text(value)}"]
        return words


def resolve_case(case: Case, overrides: Mapping[str, Any]) -> Params:
    if case.variant is None:
        return resolve(overrides, case.layers, case.defaults)
    layers, more = case.variant(resolve({**overrides, "layers": None}, case.layers, case.defaults))
    defaults = {profile: {**values, **more} for profile, values in case.defaults.items()}
    return resolve(overrides, layers, defaults)


def _settings(case: Case, params: Params) -> dict[str, Any]:
    return dict(getattr(params, case.settings)) if case.settings else {}


def _applies(key: str, own_group: str) -> bool:
    return key.partition(".")[0] not in set(CASE_GROUPS) - {own_group}
