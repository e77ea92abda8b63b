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
    data: Annotated[
        Path | None, Option(help="Recordings to calibrate int8 on. By default a simulated scene.")
    ] = None,
    arch: Arch = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's streaming step as ONNX, checked against torch and calibrated for int8."""
    from evseg.models.spec import find_model, read_spec

    read_spec(model)  # A bad file is refused without waiting for torch.
    from evseg.inference.export.pipeline import export

    done = export(
        model, out or f"{find_model(model).stem}.onnx", size=size, data=data, arch=arch, overwrite=overwrite
    )
    print(
        f"Over {done.checked_steps} steps, ONNX Runtime and torch differ by {done.largest_error:.1e} at most."
    )
    if found := done.int8_agreement:
        print(
            f"int8 agrees with float32 on {found.pixels:.2%} of pixels. Classes seen: {found.classes_shown}, "
            f"with a mean IoU of {found.mean_iou:.2f}, and {found.worst_iou:.2f} at worst."
        )
        hint = "" if data else " To try int8 on recordings of your own, give --data."
        print("evseg will run it in int8." if done.int8 else f"evseg will run it in float32.{hint}")
    print(f"Wrote {done.path}, for {done.width}×{done.height} input.")
