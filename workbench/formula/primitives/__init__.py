"""The functions of the formula language, each with its traits, and the arithmetic that they rest on."""
