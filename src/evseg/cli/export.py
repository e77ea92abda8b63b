from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evseg.cli.common.options import Arch, Overwrite


def export(
    model: Annotated[str, Argument(help="motion, tabletop or a model file.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The file to write. By default NAME.onnx.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Your sensor's size. By default the one trained on.")
    ] = None,
    arch: Arch = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's streaming step as ONNX, and check it against torch."""
    from evseg.models.spec import find_model, read_spec

    read_spec(model)  # refuses a bad file without waiting for torch
    from evseg.inference.export import export

    done = export(model, out or f"{find_model(model).stem}.onnx", size=size, arch=arch, overwrite=overwrite)
    print(
        f"Over {done.checked_steps} steps, ONNX Runtime and torch differ by {done.largest_error:.1e} at most."
    )
    print(f"Wrote {done.path}, for {done.width}×{done.height} input.")
