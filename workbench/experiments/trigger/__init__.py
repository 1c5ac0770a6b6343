"""The trigger: the rule that says when the kernel fails, how it is found, and the smallest case that meets it."""
