"""Whether the tests notice a condition that is made always true, or always false.

    python -m benchmarks.mutation [--count N] [--seed N] [--only TEXT] [--seconds N]
                                  [--unmet] [--survey FILE] [TEST ...]

In a scratch copy, every condition is wrapped in a probe, which works in all the processes of a
test. One unharmed run, the survey, shows which tests meet each condition true, and which false.
`--unmet` lists the outcomes that none meets, whose mutants must survive.

Each sampled condition then gives two mutants. A mutant is tried only on the tests in which it
changes the condition's value, until one fails or `--seconds` of them have passed. These are far
fewer than the tests that cover its line, which is why no general mutation tool is used. Cheap tests
that meet rare outcomes nearby, or are named alike, go first. Those that check all that a day's
commands do are always tried. A failure counts only if that test passes in a fork with no mutant.

`--survey` keeps the survey in a file, and a later run surveys only the tests that are not in it.
A condition that has changed since then counts as unmet, so take a figure from a new file.

Conditions inside SQL are not mutated. Those that only PostgreSQL or S3 meet survive, since the
relay is tested on SQLite alone, and so do those that change nothing but speed.
The exit status is 1 if the target is missed.
"""
