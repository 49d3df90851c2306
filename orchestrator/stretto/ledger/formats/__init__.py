"""The stored formats, and the upgrades between them."""
