"""Days in the life of a few accounts, each checked against its log in `logs/`.

Other tests show that something happens when it should. These show that nothing else does. For each
step, a log has every content that was sealed, every change that a user can see, and the rows that
came or went. Its `at most` lines bound the work.

After a change that is meant, write the logs anew and read their diff:

    ECMSG_TEST_SLOW=1 ECMSG_TEST_REWRITE=1 .venv/bin/pytest tests/client/days
"""
