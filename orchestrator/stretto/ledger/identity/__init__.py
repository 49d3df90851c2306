"""That Redis, the blob store and Qdrant belong to one cluster, and that Redis keeps what it is given."""
