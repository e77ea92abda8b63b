"""Objects on a table, seen by the rig of the ESD dataset, with exact truth."""
