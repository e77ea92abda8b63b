"""`evseg segment`: recordings in, folders of results out."""
