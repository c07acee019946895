"""All that a prediction needs, in an evaluation and in production alike.

A model version carries a copy of this package under another name. It therefore imports nothing
else of trackeval, and its modules import each other by relative names.
"""
