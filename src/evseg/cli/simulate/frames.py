def frames() -> None:
    raise NotImplementedError
