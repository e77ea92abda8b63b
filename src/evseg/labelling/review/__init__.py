"""How a labelling run went, and which frames deserve attention next."""
