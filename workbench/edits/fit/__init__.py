"""Ways to work out an edit's numbers and its region from the output."""
