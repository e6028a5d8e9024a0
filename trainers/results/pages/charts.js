// Draws each <figure data-chart> with uPlot. Names reach the page only as text.
(() => {
  const COLORS = 8;
  const css = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  // Past the theme's colors, hues turn by the golden angle, and lines and their markers are dashed.
  const color = (n) => (n < COLORS ? css(`--color-${n}`) : `hsl(${n * 137.5} 60% 50%)`);
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
  const exact = new Intl.NumberFormat("en", { maximumSignificantDigits: 9 });
  const tiny = (v) => v !== 0 && Math.abs(v) < 1e-3;
  const show = (format, v) => (tiny(v) ? Number(v.toPrecision(3)).toExponential() : format.format(v));

  // Lines have their own x values, so the cursor takes each line's nearest.
  function nearest(plot, series, index, at) {
    const [xs, ys] = [plot.data[0], plot.data[series]];
    let [left, right] = [index, index];
    while (left >= 0 && ys[left] == null) left--;
    while (right < xs.length && ys[right] == null) right++;
    const reach = (plot.scales.x.max - plot.scales.x.min) / 50; // past a line's first or last point
    if (left < 0) return xs[right] - at <= reach ? right : index;
    if (right === xs.length) return at - xs[left] <= reach ? left : index;
    return at - xs[left] <= xs[right] - at ? left : right;
  }

  function draw(figure) {
    const chart = JSON.parse(figure.dataset.chart);
    const series = [{ label: chart.x, value: (_, v) => (v == null ? "" : show(exact, v)) }];
    const bands = [];
    for (const line of chart.lines) {
      const [at, banded] = [series.length, line.columns.length > 2];
      const stroke = () => color(line.color);
      const range = (plot, i) => [1, 2].map((n) => show(exact, plot.data[at + n][i])).join(" to ");
      const value = (plot, v, _, i) =>
        v == null ? "" : show(exact, v) + (banded ? ` (${range(plot, i)})` : "");
      series.push({
        label: line.name, stroke, value, width: 1.5, spanGaps: true,
        dash: line.color < COLORS ? [] : [6, 4],
        points: { show: line.columns[0].length < 3, size: 7, fill: stroke },
      });
      if (banded) {
        const edge = { class: "edge", stroke: "transparent", spanGaps: true, points: { show: false } };
        series.push({ ...edge }, { ...edge });
        bands.push({ series: [at + 2, at + 1], fill: () => `color-mix(in srgb, ${stroke()} 19%, transparent)` });
      }
    }
    const data = uPlot.join(chart.lines.map((line) => line.columns));
    const faint = { stroke: () => css("--line"), width: 1 };
    const axis = { stroke: () => css("--dim"), grid: faint, ticks: { show: false } };
    const x = { time: false };
    if (data[0].length === 1) x.range = [0, 2 * data[0][0] || 1];
    const ticks = (_, values) => {
      const format = values.some((v) => Math.abs(v) >= 1e4) ? compact : exact;
      return values.map((v) => (v == null ? "" : show(format, v)));
    };
    const toggleBand = (plot, at, { show }) => {
      if (show == null || series[at].class || !series[at + 1]?.class) return;
      for (const edge of [at + 1, at + 2]) plot.setSeries(edge, { show }, false);
    };
    const size = () => ({ width: figure.clientWidth, height: 200 });
    const plot = new uPlot(
      {
        ...size(), series, bands, scales: { x },
        axes: [{ ...axis, size: 28, values: ticks }, { ...axis, size: 56, values: ticks }],
        cursor: { dataIdx: (plot, s, i, at) => (s ? nearest(plot, s, i, at) : i), y: false },
        legend: { markers: { dash: (_, s) => (series[s].dash?.length ? "dashed" : "solid") } },
        hooks: { setSeries: [toggleBand] },
      },
      data,
      figure,
    );
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
    return () => plot.width === figure.clientWidth || plot.setSize(size());
  }

  // A chart in a folded section has no width, and is drawn when that opens.
  for (const figure of document.querySelectorAll("figure[data-chart]")) {
    let resize;
    const fit = () => figure.clientWidth && (resize ??= draw(figure))();
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(figure);
    fit();
  }
})();
