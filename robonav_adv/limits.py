"""Upper bounds on input sizes, checked before any work starts."""

from robonav_adv.errors import InputError

MAX_TABLE_BYTES = 2 * 1024**3
MAX_MODEL_BYTES = 256 * 1024**2
MAX_YAML_BYTES = 1024**2
MAX_FRAMES = 10_000_000
MAX_SENSORS = 4096
MAX_ACTIONS = 256
MAX_LAYER_UNITS = 8192
MAX_EPISODES = 100_000


def check_limit(size: int, limit: int, description: str) -> None:
    """Raise if `size` exceeds `limit`. `description` is a phrase such as "frames in run.csv"."""
    if size > limit:
        raise InputError(f"too many {description}: {size:,}, and the limit is {limit:,}")
