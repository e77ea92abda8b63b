def view() -> None:
    raise NotImplementedError
