def segment() -> None:
    raise NotImplementedError
