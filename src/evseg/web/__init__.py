"""Pages that evseg serves to a browser on the same machine."""
