"""How far each schedule has been served. The mark outlives the runs and their keys."""

from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys


class Schedules:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def served_until(self, schedule: str, first_seen: float) -> float:
        """In Unix seconds. A new schedule starts at `first_seen`, and owes nothing for the past."""
        self._connection.do(lambda redis: redis.zadd(keys.TICKS, {schedule: first_seen}, nx=True))
        return float(self._connection.do(lambda redis: redis.zscore(keys.TICKS, schedule)) or first_seen)

    def mark_served(self, schedule: str, tick: float) -> None:
        self._connection.do(lambda redis: redis.zadd(keys.TICKS, {schedule: tick}, gt=True))
