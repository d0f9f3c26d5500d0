"""Panels of bars, as an SVG that reads on a light or a dark page."""

WIDTH, LABELS, BARS, LINE = 420, 104, 230, 21


def figure(value, unit):
    return f"{value:.{0 if unit == 'MB' else 1 if value >= 10 else 2}f} {unit}"


def draw(panels, ours):
    """Each panel is a title, a unit, and the value for each name. They stand two abreast."""
    height = (len(panels[0][2]) + 2) * LINE
    size = f'viewBox="0 0 {2 * WIDTH} {(len(panels) + 1) // 2 * height + 10}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
    ]
    for number, (title, unit, values) in enumerate(panels):
        left, top = number % 2 * WIDTH + 16, number // 2 * height + 28
        parts.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(values.items(), 1):
            x, y, length = left + LABELS, top + row * LINE, BARS * value / max(values.values())
            colour = "#1f6feb" if name == ours else "#b6bec8"
            parts += [
                f'<text x="{left}" y="{y}">{name}</text>',
                f'<rect x="{x}" y="{y - 12}" width="{length:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{x + length + 6:.0f}" y="{y}">{figure(value, unit)}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
