"""Who holds memory: an owner for each block, and what can be said from that."""
