"""TTK, the CANN operator test runner: its tables, dumps, manual-data folders and plugins."""
