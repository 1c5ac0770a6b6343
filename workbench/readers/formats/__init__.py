"""The dump format of each tool."""
