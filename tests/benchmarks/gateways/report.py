"""The results as Markdown tables and a plot."""

RATIOS = (
    ("Throughput, small, over Portkey's", "portkey", "small", "rate"),
    ("Throughput, large, over Portkey's", "portkey", "large", "rate"),
    ("Median latency, small, over Portkey's", "portkey", "small", "median_ms"),
    ("Median latency, large, over Portkey's", "portkey", "large", "median_ms"),
    ("Throughput, large, over TensorZero's", "tensorzero", "large", "rate"),
    ("Streamed throughput, over LiteLLM's", "litellm", "stream", "rate"),
)


def _format_table(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def format_tables(results, shapes):
    rows = [
        ["", *(f"{shape}: {column}" for shape in shapes for column in ("ms, median / p99", "calls/s")), "MB, PSS / RSS"]
    ]
    for name, result in results.items():
        cells = []
        for metrics in (result[shape] for shape in shapes):
            cells += (
                [f"{metrics['median_ms']:.2f} / {metrics['p99_ms']:.1f}", f"{metrics['rate']:,.0f}"]
                if metrics
                else ["fails"] * 2
            )
        rows.append([name, *cells, f"{result['pss']:.0f} / {result['rss']:.0f}"])
    steproute_names = [name for name in results if name.startswith(("mesh", "in-process"))]
    ratios = [["", *steproute_names]]
    for title, peer, shape, metric in RATIOS:
        if peer_metrics := results.get(peer, {}).get(shape):
            ratios.append(
                [title, *(f"{results[name][shape][metric] / peer_metrics[metric]:.2f}x" for name in steproute_names)]
            )
    return f"{_format_table(rows)}\n\n{_format_table(ratios)}"


def plot_throughput(results, shapes, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.4 * len(shapes) + 1, 2.8), layout="constrained")
    colours = ["#2f6fed" if name.startswith(("mesh", "in-process")) else "#9aa3b2" for name in results]
    for axes, shape in zip(figure.subplots(1, len(shapes), sharey=True, squeeze=False)[0], shapes, strict=True):
        rates = [result[shape]["rate"] if result[shape] else 0 for result in results.values()]
        bars = axes.barh(list(results), rates, color=colours)
        axes.bar_label(bars, [f"{rate:,.0f}" if rate else "fails" for rate in rates], padding=3)
        axes.set(title=f"{shape}: calls a second", xticks=[], xlim=(0, max(rates) * 1.25 or 1))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
