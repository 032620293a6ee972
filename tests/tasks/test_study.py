import re
from importlib import import_module

import pytest

from carscope.config.params import Params
from carscope.tasks.study import StudyArguments
from carscope.util.discovery import all_studies


@pytest.mark.parametrize("module", all_studies().values())
def test_each_argument_of_a_study_has_the_type_that_it_is_given(module):
    def outer(annotation):
        text = (
            annotation
            if isinstance(annotation, str)
            else re.sub(r"<class '|'>", "", str(annotation))
        )
        return re.sub(r"\w+\.", "", text).replace("Mapping", "dict").replace("Network", "Model")

    for name, wanted in import_module(module).run.__annotations__.items():
        if hasattr(StudyArguments, name):
            assert outer(wanted) == outer(getattr(StudyArguments, name).__annotations__["return"])
        elif name != "return":
            assert outer(wanted) == outer(Params.model_fields[name].annotation)
