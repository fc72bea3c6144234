"""Tests of goodness of fit."""
