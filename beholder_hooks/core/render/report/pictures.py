"""Sections as captioned pictures."""

from base64 import b64encode
from collections.abc import Iterator, Sequence

import numpy as np

from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.report import Exhibit
from beholder_hooks.core.data.sampling import Limit
from beholder_hooks.core.data.section import Section, narrow
from beholder_hooks.core.data.wording import figure
from beholder_hooks.core.render import images
from beholder_hooks.core.render.report.markup import Html, tag

_WIDTH, _HEIGHT, _THINNEST, _MOST_ZOOM = 360, 160, 20, 24
_PERCENTILES = 0.5, 99.5


def parts(exhibits: Sequence[Exhibit]) -> Iterator[Html]:
    if not exhibits:
        yield tag("p", "The run has no keyframe.", class_="notes")
        return
    key = "A selection. Blue is negative and red positive; values of one sign run from black to yellow."
    yield tag("p", key, class_="notes")
    for exhibit in exhibits:
        yield tag("section", tag("h3", exhibit.title), map(_picture, exhibit.sections), class_="exhibit")


def _picture(stored: Section) -> Html:
    channels = stored.sample.shape[2] if stored.axes.kind == "image" else 1
    section = narrow(stored, Limit(_WIDTH * _HEIGHT * channels, _HEIGHT, _WIDTH * channels))
    facts = [f"{list(section.shape)}, step {section.step}", section.sampled, *section.notes]
    if not section.sample.size:
        return tag("figure", tag("figcaption", tag("code", section.name), " is empty."))
    colormap, scale = _colours(section)
    if section.extent:
        facts.append(f"shows {figure(section.extent[0])} to {figure(section.extent[1])}")
        if section.extent[0] < scale[0] or section.extent[1] > scale[1]:
            facts.append(f"colours are clipped at {figure(scale[0])} and {figure(scale[1])}")
    image = images.draw(section, colormap, scale)
    zoom = max(min(_WIDTH // image.width, _HEIGHT // image.height, _MOST_ZOOM), 1)
    size = {"width": max(image.width * zoom, _THINNEST), "height": max(image.height * zoom, _THINNEST)}
    source = f"data:image/png;base64,{b64encode(images.png(image, compress=6)).decode()}"
    bad = [
        tag(
            "span",
            "; ",
            tag("i", class_="swatch", style=f"background: rgb{images.NON_FINITE[name]}"),
            f"{count:,} {name}",
        )
        for name, count in images.count_non_finite(section).items()
    ]
    caption = tag("figcaption", tag("code", section.name), " ", "; ".join(filter(None, facts)), bad)
    return tag("figure", tag("img", src=source, alt=section.name, **size), caption)


def _colours(section: Section) -> tuple[str, images.Extent]:
    """A few outliers must not take all the colours."""
    if section.axes.kind == "image" or not section.extent:
        return Controls.colormap, images.scale_of(section)
    finite = section.sample[np.isfinite(section.sample)].astype(float)
    low, high = np.percentile(finite, _PERCENTILES, method="nearest").tolist()
    low, high = (low, high) if low < high else section.extent
    return (
        (images.DIVERGING, (-max(-low, high), max(-low, high))) if low < 0 < high else (Controls.colormap, (low, high))
    )
