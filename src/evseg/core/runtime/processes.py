"""Worker processes that end with the run that started them."""

import os
from contextlib import suppress
from threading import Thread
from time import sleep

import psutil

_POLL_SECONDS = 0.2


def end_with(owner: int) -> None:
    """For a worker to call as it starts: it ends when process `owner` does, even one that got SIGKILL."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                sleep(_POLL_SECONDS)
        os._exit(1)

    Thread(target=watch, daemon=True).start()
