def motion() -> None:
    raise NotImplementedError
