"""3D rooms and streets full of still things and a few that move, seen by a resting or moving camera."""
