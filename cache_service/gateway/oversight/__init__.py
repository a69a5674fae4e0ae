"""Second opinions from a backend: the referee on doubtful misses, and audits of hits."""
