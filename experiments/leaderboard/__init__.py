"""Run and publish the leaderboard."""
