"""The benchmark harness behind `brushless bench` and scripts/bench.

`session` plans the processes and `worker` runs in each. Only the worker imports torch.
"""
