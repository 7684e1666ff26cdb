from typing import Annotated

import pytest
from pydantic import Field

from robonav_adv.errors import InputError
from robonav_adv.settings import Settings
from robonav_adv.settings_text import format_constraints, format_default

Rate = Annotated[float | None, Field(None, gt=0, le=100, description="Frames per second.")]


class RateOptions(Settings):
    inherited: Rate
    assigned: Rate = 20.0
    aliased: Rate = Field(5.0, alias="stored_key")


@pytest.mark.parametrize(
    ("name", "default"), [("inherited", ""), ("assigned", "20"), ("aliased", "5")]
)
def test_annotated_field_keeps_description_and_bounds_with_any_default(name, default):
    field = RateOptions.model_fields[name]
    assert (field.description, format_default(field)) == ("Frames per second.", default)
    assert format_constraints(field) == "number > 0, ≤ 100"
    with pytest.raises(InputError, match="should be greater than 0"):
        RateOptions.parse_values({field.alias or name: 0})


def test_unknown_key_error_suggests_alias():
    with pytest.raises(InputError, match="did you mean 'stored_key'"):
        RateOptions.parse_values({"stored_ky": 1})
