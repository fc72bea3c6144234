"""Tolerances, as powers of the machine epsilon, so that each serves in float64 and in float32.

Write `epsilon(x) ** tolerances.AGREEMENT`. They are the project's own, set on NIST's certified
problems and the hard cases in the tests. Each comment ends with the value in float64.
"""

# A singular value below this share of the largest is rounding error: 3e-13.
SINGULAR_VALUE = 0.8
# The last digits that an iteration can be asked for: 2e-12.
LAST_DIGITS = 0.75
# An eigenvalue below this share of the largest is rounding error. The matrix is a sum of squares,
# so more has gathered: 5e-12.
EIGENVALUE = 0.72
# A part that is this small a share of the whole is taken for none: 1e-11.
NEGLIGIBLE = 0.7
# The residual of an iterative solve whose answer is a derivative: 7e-11.
RESIDUAL = 0.65
# Two ways of computing one value agree to this: 4e-10.
AGREEMENT = 0.6
# From this near, one more of Newton's steps reaches rounding error; and a pivot or a difference
# this large keeps most of its digits: 5e-7.
NEAR = 0.4
# What is left after two searches, one within the other, or one that ends on an edge: 7e-6.
ROUGH = 0.33
