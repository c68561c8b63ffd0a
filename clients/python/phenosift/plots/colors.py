"""Colour-blind-safe colours: the Okabe-Ito palette, and a blue-to-red colormap for expression."""

from matplotlib.colors import LinearSegmentedColormap

TEXT, DARK_GREY, GREY, LIGHT_GREY = "#1d2329", "#5b6670", "#aab2ba", "#edf0f2"
CASE, CONTROL = "#d55e00", "#0072b2"
CASE_MEDIUM, CASE_LIGHT, CONTROL_LIGHT = "#f2b27e", "#fbe0c8", "#9cc7e2"
SERIES = (CASE, CONTROL, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")

# 41 steps look continuous, and compress well as PNG. Missing values are grey.
EXPRESSION = LinearSegmentedColormap.from_list(
    "expression", ["#0c4a87", "#60a4d0", "#fafafa", "#f09264", "#a01e19"], N=41
).with_extremes(bad="#828282")
