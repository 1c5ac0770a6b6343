"""Follow a function that computes with NumPy.

The function gets stand-ins, which are not arrays. So no value can leave the trace unseen, as it can from a subclass.
"""
