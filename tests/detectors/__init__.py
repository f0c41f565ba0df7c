"""Tests of the memory-error detectors."""
