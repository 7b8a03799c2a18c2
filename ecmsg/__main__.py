"""`python -m ecmsg`."""

from ecmsg.cli.main import main

main()
