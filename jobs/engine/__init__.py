"""Running stages over shards, in this process or on Ray."""
