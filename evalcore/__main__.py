"""`python -m evalcore`, which is also how torchrun starts it."""

from evalcore.cli import main

main(prog_name="evalcore")
