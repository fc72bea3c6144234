"""What a model may know beyond its log-probability.

Each file has a class to mix into a `Model`, and functions of a `Problem` that say how it adds in a
sum. A capability that is absent is unknown: those functions then refuse, or do what is right for
any model. They never assume.
"""
