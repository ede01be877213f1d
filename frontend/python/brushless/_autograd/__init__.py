"""Joins compiled segments to torch's autograd. The C half is in frontend/python/autograd/."""
