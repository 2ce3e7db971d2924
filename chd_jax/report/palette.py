"""The colours of the plots and the page, whose dark theme is in `assets/parts/base.css`.

The hues are Okabe and Ito's, which colour-blind readers can tell apart. Roles also differ in
shape, so that nothing rests on colour alone.
"""

ORANGE = "#d55e00"
BLUE = "#0072b2"
GREY = "#8a929c"
INK = "#1d242c"
MUTED = "#5a6470"
RULE = "#e1e5ea"
TINT = "#eef5fa"
