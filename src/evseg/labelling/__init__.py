"""A label and a depth for every event, from annotated RGB-D frames."""
