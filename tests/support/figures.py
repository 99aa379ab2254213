"""Looks at a figure as a reader would."""

import itertools

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.transforms import Bbox


def _ticks_in_view(axis):
    low, high = sorted(axis.get_view_interval())
    labels = [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
    return [label for label in labels if label.get_visible()]


def label_faults(figure):
    """The labels that leave the figure or cover each other."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    texts = list(figure.texts)
    for legend in figure.legends:
        texts += [legend.get_title(), *legend.get_texts()]
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts]
        texts += _ticks_in_view(axes.xaxis) + _ticks_in_view(axes.yaxis)
    boxes = {text: text.get_window_extent(renderer) for text in texts if text.get_text()}
    page = figure.bbox.padded(1)
    faults = [text for text, box in boxes.items() if Bbox.union([box, page]).bounds != page.bounds]
    for first, second in itertools.combinations(boxes, 2):
        if first.get_rotation() == second.get_rotation() == 45:
            # The boxes of slanted labels overlap where their letters do not.
            apart = abs(boxes[first].x1 - boxes[second].x1) * 0.5**0.5
            collides = apart < first.get_fontsize() * figure.dpi / 72
        else:
            collides = boxes[first].overlaps(boxes[second])
        if collides:
            faults.append((first, second))
    return faults
