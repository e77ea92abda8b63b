"""Options and printing that several verbs share."""
