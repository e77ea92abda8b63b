"""Options for files that do not state all that a reader needs. Each is an argument of `open_recording`."""

from typing import Annotated

from typer import Option

Size = Annotated[
    str | None, Option(metavar="WxH", help="The sensor's size, such as 346x260, if the file states none.")
]
Columns = Annotated[
    str | None, Option(metavar="ORDER", help="The order of unnamed columns, such as t,x,y,p. _ skips one.")
]
TimeUnit = Annotated[
    str | None, Option(metavar="UNIT", help="The unit of times, if the file states none: s, ms, us or ns.")
]
Topic = Annotated[str | None, Option(help="The event topic to read from a ROS bag.")]
