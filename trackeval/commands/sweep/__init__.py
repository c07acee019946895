"""`sweep`: many checkpoints with one start-up, and their leaderboard."""
