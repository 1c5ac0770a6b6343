"""One experiment for each suspect. Each runs probes through a `Runner`, and yields what it found."""
