"""Replays labelled posts through the learning loop, with a simulated moderator."""
