"""Reports: single HTML files that need no network, no scripts and no files beside them."""

from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_page(template: str, title: str, **content: Any) -> str:
    """Fill a template that extends page.html. All text is escaped.

    Templates get three filters: `picture` (an RGB array) and `plot` (a figure) make the `src` of an
    image, and `percent` writes a score from 0 to 1.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader("evseg.rendering"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"picture": picture_uri, "plot": plot_uri, "percent": percent}
    return pages.get_template(template).render(title=title, **content)


def percent(score: float | None) -> str:
    return "–" if score is None or np.isnan(score) else f"{100 * score:.2f}"


def picture_uri(image: np.ndarray) -> str:
    file = BytesIO()
    Image.fromarray(image).save(file, "PNG", compress_level=3)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def plot_uri(figure: "Figure") -> str:
    file = BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
