"""How long a connection to Redis may be silent before it is taken for dead, and another is made."""

LONGEST_BLOCK = 3.0  # seconds for which a client's read may wait in Redis for news


def reply_timeout(lease: float) -> float:
    """Short enough to ask again within a lease, and longer than any command that Redis is given to wait on."""
    return max(2.0, 0.4 * lease)
