"""Turning the program for one replicate into a kernel for many."""
