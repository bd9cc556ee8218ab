"""What spans runs: candidates, tables, leaderboards, trends, the review and the gate."""
