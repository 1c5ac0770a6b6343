"""Published investigations, rebuilt on the emulator. No device produced anything here.

Each module has a starting `case()`, the faulty `device()` and a `fixed_device()`.
"""
