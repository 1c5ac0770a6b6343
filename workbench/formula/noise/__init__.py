"""How far the result of a correct kernel lies from the real value of a formula.

The error is estimated, not bounded: a worst case for a long sum or a deep formula would accept almost anything.
Rounding errors add like a random walk (Higham and Mary, 2019), so a variance is carried beside each value.
"""
