"""The value of a formula on any part of a tensor, and the emulated device."""
