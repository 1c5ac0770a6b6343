"""General kinds of file: arrays, archives, pickles and tables."""
