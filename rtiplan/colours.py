"""The colours of every figure. They differ in lightness as well as hue, and so read in grey."""

INK, GREY, TINT, ALERT = "#1d3f66", "#6b7480", "#d5e0ec", "#a4371f"
