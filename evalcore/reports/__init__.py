"""Results and comparisons in words, tables and files. The dashboard and the commands both draw on these."""
