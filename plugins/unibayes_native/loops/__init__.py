"""Compile the samplers' inner loops, which are written in a small part of Python.

That part has numbers, C-ordered arrays of floats or integers, generators and tuples of those;
`if`, `while`, and `for` over `range` or `lanes`; and calls of other such functions, which are
inlined. A variable keeps the type of its first value. Nothing allocates, and no index is checked.

Numba compiles the same functions, but takes eight seconds where this takes a fraction of one.
"""
