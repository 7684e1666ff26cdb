"""The `seed` setting of every command and node."""

from typing import Annotated

from pydantic import Field

SeedField = Annotated[int, Field(0, ge=0, lt=2**63, description="The random seed.")]
