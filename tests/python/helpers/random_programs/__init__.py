"""Seeded random programs, each run by CPython and by brushless while the world around it changes."""
