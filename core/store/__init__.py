"""The database and the object store: tables, the queue and its policy, metrics, artifacts."""
