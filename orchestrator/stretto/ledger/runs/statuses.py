"""The statuses of a run that has not ended. runs/lua/lib/statuses.lua works them out from its steps."""

LIVE_STATUSES = ("running", "queued", "sleeping", "waiting")
ASKING = "asking"  # how a "waiting" run is listed while it has a question for staff


def shown(listed: str) -> str:
    return "waiting" if listed == ASKING else listed
