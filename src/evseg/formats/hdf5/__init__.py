"""HDF5 files of events, whoever wrote them."""
