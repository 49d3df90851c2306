"""What agents keep: conversations, the messages that are sent to them, and their workspaces' versions."""
