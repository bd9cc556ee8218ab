"""Other tools' result files as Runs, with all the protocol that they record and none that they don't."""
