"""Training hyperparameters."""

from typing import Annotated, Literal

from pydantic import Field

from robonav_adv import limits
from robonav_adv.seed import SeedField
from robonav_adv.settings import CaseInsensitive, CommaList, Settings

UnitCount = Annotated[int, Field(ge=1, le=limits.MAX_LAYER_UNITS)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Coefficient = Annotated[float, Field(ge=0, le=100)]


class TrainingConfig(Settings):
    """The network architecture, the optimizer and the defense."""

    architecture: CaseInsensitive[Literal["mlp", "sectors"]] = Field(
        "mlp",
        description="`mlp` is the paper's fully connected network. `sectors` first takes the "
        "minimum reading in each of a few sectors, which it infers from the labels.",
    )
    hidden: CommaList[UnitCount] = Field((64, 64), max_length=16, description="ReLU layer widths.")
    cap: float | None = Field(None, gt=0, le=1000, description="Clip inputs to this many metres.")
    dropout: Fraction = Field(0.2, description="The dropout probability of each hidden unit.")
    epochs: int = Field(300, ge=1, le=100_000, description="Passes over the training frames.")
    batch_size: int = Field(128, ge=1, le=65_536, description="Frames per optimizer step.")
    learning_rate: Annotated[float | None, Field(gt=0, le=10)] = Field(
        None,
        description="AdamW's initial rate (cosine decay); default: 0.01, or 0.002 to fine-tune.",
    )
    weight_decay: Coefficient = Field(0.02, description="AdamW's weight decay.")
    sparsity: Coefficient = Field(
        0.0, description="The first layer's group lasso penalty, which drops uninformative sensors."
    )
    swap: Fraction = Field(
        0.0,
        description="The fraction of readings that each step replaces with another frame's, "
        "so that the model depends on no single sensor.",
    )
    turned_weight: Fraction = Field(
        0.0,
        description="The fraction of the loss from frames that are rotated around the sensor array "
        "and labeled by a `sectors` model, which improves generalization to other rooms.",
    )
    seed: SeedField

    defence: CaseInsensitive[Literal["none", "adversarial", "augment", "gaussian"]] = Field(
        "none",
        description="`adversarial` attacks every batch. `augment` adds attacked frames once, and "
        "`gaussian` adds noisy frames, as the paper does.",
    )
    clean_weight: Fraction = Field(
        0.0, description="`adversarial`: the fraction of the loss from unattacked frames."
    )
    augmentation_rate: float = Field(
        1.0, gt=0, le=100, description="`augment`, `gaussian`: new frames per frame and attack."
    )
    variance: float = Field(1.0, gt=0, le=1e6, description="`gaussian`: the noise variance in m².")
    in_place: bool = Field(False, description="`gaussian`: noisy frames replace their originals.")
