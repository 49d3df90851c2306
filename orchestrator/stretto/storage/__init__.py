"""What runs keep in TaskMemory and the blob store: opening it, and removing it."""
