"""The pictures of compare_backends.py."""

from collections import defaultdict

from matplotlib.figure import Figure

AHEAD, BEHIND, ROOF = "#2f7d4f", "#d1491f", "#444c56"


def grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def plot_rooflines(runs):
    """A panel for each target that has a timing model, under the highest roof that any of its kernels has."""
    targets = grouped([row for row in runs if "roofline" in row], "target")
    figure = Figure(figsize=(4.5 * len(targets), 4), layout="constrained")
    for axes, (target, rows) in zip(figure.subplots(1, len(targets), squeeze=False)[0], targets.items(), strict=True):
        rooflines = [row["roofline"] for row in rows]
        peak, bandwidth = (max(each[key] for each in rooflines) for key in ("peak_operations", "peak_bytes"))
        intensities, ridge = [each["operations"] / each["bytes"] for each in rooflines], peak / bandwidth
        low, high = min(ridge, *intensities) / 4, max(ridge, *intensities) * 4
        axes.loglog([low, ridge, high], [low * bandwidth, peak, peak], color=ROOF)
        for row, intensity in zip(rows, intensities, strict=True):
            axes.plot(intensity, row["roofline"]["operations"] / row["cycles"], "o", label=row["workload"])
        axes.set(title=f"{target} ({rows[0]['origin']})", xlabel="operations a DRAM byte", ylabel="operations a cycle")
        axes.legend(fontsize=7)
    return figure


def plot_peers(comparisons):
    """A bar for each comparison, which points right where ours takes less."""
    peers = grouped(comparisons, "peer")
    heights = [0.17 * len(rows) + 0.6 for rows in peers.values()]
    figure = Figure(figsize=(9, sum(heights) + 0.6), layout="constrained")
    panels = figure.subplots(len(peers), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for axes, (peer, rows) in zip(panels, peers.items(), strict=True):
        ratios, places = [row["theirs"] / row["ours"] for row in rows], range(len(rows))
        axes.barh(places, [r - 1 for r in ratios], left=1, color=[AHEAD if r >= 1 else BEHIND for r in ratios])
        label = "{workload}, {machine}: {unit} ({our origin}, {their origin})"
        axes.set_yticks(places, [label.format_map(row) for row in rows], fontsize=7)
        axes.axvline(1, color=ROOF)
        axes.set_xscale("log", base=2)
        axes.set(title=peer, ylim=(len(rows) - 0.4, -0.6))
    panels[-1].set_xlabel("theirs / ours")
    return figure
