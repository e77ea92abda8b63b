"""What is checked of every recording, whatever its format."""
