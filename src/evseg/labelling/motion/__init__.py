"""How the camera and the objects moved."""
