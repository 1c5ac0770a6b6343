"""The inverse solver: from a dump to what the kernel computed."""
