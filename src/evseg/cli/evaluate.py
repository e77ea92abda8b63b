import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Arch, Colours, Device, Json, Overwrite, parse_colours
from evseg.cli.common.reading import with_reading_options

if TYPE_CHECKING:
    from evseg.evaluation.scores import Evaluation

LISTED_RECORDINGS = 20


@with_reading_options
def evaluate(
    data: Annotated[Path, Argument(help="A dataset, a folder of labelled recordings, or one of them.")],
    model: Annotated[str | None, Option(metavar="NAME|FILE", help="The model to score.")] = None,
    arch: Arch = None,
    predictions: Annotated[Path | None, Option(help="Score this folder of predictions instead.")] = None,
    split: Annotated[
        str | None, Option(help="train, val, test or unknown. By default test, else val.")
    ] = None,
    over: Annotated[
        str | None, Option(metavar="pixels|events", help="By default, what the data and the model label.")
    ] = None,
    matched: Annotated[bool, Option("--matched", help="Also match objects one to one.")] = False,
    flip: Annotated[bool, Option("--flip", help="Average over the input and its mirror image.")] = False,
    scales: Annotated[str, Option(metavar="LIST", help="Average over these, such as 0.75,1,1.25.")] = "1",
    colours: Colours = None,
    class_count: Annotated[
        int | None, Option("--classes", min=1, max=255, help="For predictions on DSEC: 11 or 19.")
    ] = None,
    report: Annotated[
        Path | None, Option("--report", "-o", help="A report to write: .html, .csv or .json.")
    ] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
    device: Device = None,
    **reading: Any,
) -> None:
    """Score a model, or another tool's predictions, on labelled data."""
    from evseg.evaluation.evaluate import evaluate
    from evseg.evaluation.ranks import is_first_rank

    result = evaluate(
        data,
        model,
        arch=arch,
        predictions=predictions,
        split=split,
        over=over,
        matched=matched,
        flip=flip,
        scales=scales,
        colours=parse_colours(colours),
        class_count=class_count,
        report=report,
        overwrite=overwrite,
        device=device,
        progress=True,
        **reading,
    )
    if not is_first_rank():
        return
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
        return
    _print_scores(result)
    print(f"\nReport: {report}" if report else "\nAdd -o report.html for the best and the worst samples.")


def _print_scores(result: "Evaluation") -> None:
    from textwrap import fill

    from evseg.rendering.tables import text_table

    print(f"{result.describe()}. Scores are percentages.\n")
    iou = result.iou
    print(text_table("class", {name: {"IoU": iou.get(name)} for name in result.classes}), end="\n\n")
    listed = result.recordings if 1 < len(result.recordings) <= LISTED_RECORDINGS else ()
    rows = {one.name: one.scores.headline() for one in listed if one.scores.samples}
    print(text_table("recording", rows | {"(all)": result.headline()}), end="\n\n")
    print(fill(" ".join(result.protocol.describe()), 100))
    if len(iou) < len(result.classes):
        print(f"The mIoU of all classes is {100 * result.confusion.miou_all_classes:.2f}.")
