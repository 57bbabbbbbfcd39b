"""Emulated devices: memory, streams, the work on them, and the races between pieces of work.

Every front end submits its work here. See "One device" in docs/architecture.md.
"""
