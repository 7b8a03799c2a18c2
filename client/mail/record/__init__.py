"""The account's record: what goes into it, and how what it has is merged.

Its pages are in ecmsg/protocol/record.py, and sync/record.py talks to the relay.
"""
