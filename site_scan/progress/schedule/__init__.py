"""Schedules, and which elements their tasks build."""
