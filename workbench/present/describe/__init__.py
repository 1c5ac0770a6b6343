"""Each kind of result as a document, with `describe(result)`, and as JSON, with `data(result)`."""
