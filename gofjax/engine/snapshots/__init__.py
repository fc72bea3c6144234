"""Snapshots of users' functions, which are compared by what they compute."""
