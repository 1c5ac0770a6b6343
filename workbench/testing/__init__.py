"""The workbench inside the user's own tests: `assert_correct`, and `pytest --diagnose`."""
