"""Labels on event streams: of events, of nodes at given times, and of future activity."""
