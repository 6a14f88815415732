"""Request size limits. Queries run one at a time, so these bound how long one can block the others."""

from graphtide.errors import GraphtideError

MAX_BODY_BYTES = 4 << 20
MAX_ROWS = 10_000
MAX_CELLS = 2_000_000
MAX_K = 1_000
MAX_SCORED_PAIRS = 500_000
MAX_NODE_STEPS = 200_000
MAX_IDEMPOTENCY_KEY_LENGTH = 255
BODY_TOO_LARGE_MESSAGE = f"The request body exceeds {MAX_BODY_BYTES:,} bytes. Split the request."


class RequestTooLargeError(GraphtideError):
    """Reported as status 413."""


def check_limit(count: int, limit: int, unit: str, advice: str) -> None:
    if count > limit:
        raise RequestTooLargeError(f"The request exceeds the limit of {limit:,} {unit}. {advice}")
