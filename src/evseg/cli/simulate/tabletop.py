def tabletop() -> None:
    raise NotImplementedError
