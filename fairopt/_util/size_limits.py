"""Maximum input sizes. docs/limits.md documents them."""

from fairopt._util.messages import Text
from fairopt.errors import DataError, FairoptError

MAX_GROUPS = 200_000
MAX_GROUP_ACTIONS = 1_000_000
MAX_TASKS = 500
MAX_CLASSES = 200
MAX_OUTPUTS = 2000
MAX_COMBINATIONS = 2000
MAX_KIND_SUMS = 200_000_000
MAX_POINTS = 50_000
MAX_DIVERGENCE_TERMS = 200_000
MAX_LEARNER_PEOPLE = 5_000_000

MAX_VALUES = 10_000_000
MAX_PAIR_TERMS = 20_000_000
MAX_POOL = 1_000_000
MAX_LOTTERY_SEATS = 100_000_000

MAX_FOLDS = 100
MAX_RESAMPLES = 10_000
MAX_CLUSTERS = 1000
MAX_AUDITED_GROUPS = 1000
MAX_AUDITED_CELLS = 100_000
MAX_BUNDLES = 63
MAX_WEIGHTED_TASKS = 12

MAX_COUNTS = 4_000_000
MAX_SAVED_BYTES = 500_000_000
MAX_MODEL_BYTES = 8_000_000_000
MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 30_000_000


def require_at_most(
    most: int, number: int, things: str, remedy: Text, error: type[FairoptError] = DataError
) -> None:
    if number > most:
        raise error(t"there are {number:,} {things}, past the limit of {most:,}. {remedy}")
