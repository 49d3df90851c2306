"""An agent's workspace: its current version, and working on a copy of it on this host."""
