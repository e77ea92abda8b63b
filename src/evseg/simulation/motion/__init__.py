"""Rooms full of still things and a few that move, seen by a moving camera."""
