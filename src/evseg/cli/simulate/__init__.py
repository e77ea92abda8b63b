import typer

from evseg.cli.simulate import frames, motion, tabletop

app = typer.Typer(help="Make labelled recordings without a camera.", no_args_is_help=True)
app.command()(motion.motion)
app.command()(tabletop.tabletop)
app.command()(frames.frames)
