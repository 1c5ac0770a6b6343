"""Run a user's reference function once, and record what it computes as a formula."""
