"""Short rules that separate two sets of observations: their features, their conditions, and how they are learned."""
