"""Whether the tests notice a condition that is made always true, or always false.

    python -m benchmarks.mutation [--count N] [--seed N] [--only TEXT] [--seconds N] [TEST ...]

In a scratch copy, each sampled condition is wrapped in a probe. One run of the tests shows which of
them meet it true, and which false. Each condition then gives two mutants. A mutant is tried only on
the tests in which it changes the condition's value, cheapest first, until one fails. These are far
fewer than the tests that cover its line, which is why no general mutation tool is used.

Conditions inside SQL are not mutated, and neither are those in a test's other processes.
Those that only PostgreSQL or S3 meet survive, since the relay is tested on SQLite alone.
The exit status is 1 if the target is missed.
"""
