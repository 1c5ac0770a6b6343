"""Record PyTorch's operations as they run."""
