// Replays the episodes in each <div data-episodes>, which results/showreel.py wrote.
// Names reach the page only as text. A view is a function that draws one decision.
(() => {
  const FORMAT = 1;
  const COLORS = 8;
  const MOST_CELLS = 400; // values of one vector
  const MOST_PLANES = 24; // channels of one image
  const FAN_DEGREES = 70; // Unity's default. The game doesn't send its rays' angles
  const DECISION_MS = 100;

  const color = (index) => `var(--color-${index % COLORS})`;
  const number = (value) => String(Number(value.toPrecision(3)));
  const range = (count) => Array.from({ length: count }, (_, index) => index);
  const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
  const lowest = (values) => values.reduce((a, b) => (b < a ? b : a), 0);
  const highest = (values) => values.reduce((a, b) => (b > a ? b : a), 0);

  function add(parent, tag, properties = {}) {
    return parent.appendChild(Object.assign(document.createElement(tag), properties));
  }

  function addShape(parent, tag, attributes = {}) {
    const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
    return parent.appendChild(set(shape, attributes));
  }

  function set(element, attributes) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  function addPanel(parent, title) {
    const figure = add(parent, "figure");
    add(figure, "figcaption", { textContent: title });
    return figure;
  }

  // A column has a row of `width` numbers for each decision. Bytes stand for 0 to 1.
  async function unpack(text, rows, width) {
    const packed = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const buffer = await new Response(stream).arrayBuffer();
    const areBytes = buffer.byteLength === rows * width;
    const all = areBytes ? Float32Array.from(new Uint8Array(buffer), (v) => v / 255) : new Float32Array(buffer);
    return range(rows).map((row) => all.subarray(row * width, (row + 1) * width));
  }

  // Rays

  // Each ray has a flag for each tag, a flag for a miss, and the share of its length to the hit.
  function isRay(values) {
    const flags = values.subarray(0, -1);
    const [missed, reach] = values.subarray(-2);
    const oneAtMost = flags.every((v) => v === 0 || v === 1) && flags.filter(Boolean).length <= 1;
    return oneAtMost && reach >= 0 && reach <= 1 && (!missed || reach === 1);
  }

  const split = (row, width) => range(row.length / width).map((n) => row.subarray(n * width, (n + 1) * width));

  // The game doesn't say which vectors are rays, so their layout has to. Of a stack, the newest counts.
  function asRays(name, rows) {
    const size = rows[0].length / Number(/^StackingSensor_size(\d+)_/.exec(name)?.[1] ?? 1);
    if (!Number.isInteger(size)) return null;
    const newest = rows.map((row) => row.subarray(-size));
    for (let count = /ray/i.test(name) ? 1 : 3; 2 * count <= size; count += 2) {
      if (size % count || !newest.every((row) => split(row, size / count).every(isRay))) continue;
      const hasDistances = newest.some((row) => row.some((v) => v > 0 && v < 1));
      if (hasDistances || /ray/i.test(name)) return newest.map((row) => split(row, size / count));
    }
    return null;
  }

  function fanView(panel, decisions) {
    const [count, tags] = [decisions[0].length, decisions[0][0].length - 2];
    const svg = addShape(panel, "svg", { viewBox: "-100 -105 200 112", class: "fan" });
    const rays = range(count).map(() => [addShape(svg, "line"), addShape(svg, "circle", { r: 3 })]);
    const legend = add(panel, "div", { className: "readout dim" });
    for (const tag of range(tags)) add(legend, "span", { textContent: `● tag ${tag}` }).style.color = color(tag);
    add(legend, "span", { textContent: "● untagged" });
    const label = add(legend, "label");
    const alternating = add(label, "input", { type: "checkbox", checked: true });
    label.append(" Alternating Ray Order");

    const side = (count - 1) / 2;
    return (at) =>
      decisions[at].forEach((values, ray) => {
        const place = alternating.checked ? Math.ceil(ray / 2) * (ray % 2 ? 1 : -1) : ray - side;
        const angle = ((place / (side || 1)) * FAN_DEGREES * Math.PI) / 180;
        const [missed, reach] = values.subarray(-2);
        const [x, y] = [100 * reach * Math.sin(angle), -100 * reach * Math.cos(angle)];
        const tag = values.subarray(0, tags).indexOf(1);
        const paint = missed ? "var(--line)" : tag < 0 ? "var(--dim)" : color(tag);
        set(rays[ray][0], { x2: x, y2: y, style: `stroke: ${paint}` });
        set(rays[ray][1], { cx: x, cy: y, style: `fill: ${missed ? "none" : paint}` });
      });
  }

  // Images and vectors

  // Three channels are a picture in color. Any other number, such as a grid's, get a frame each.
  function imageView(panel, rows, [channels, height, width]) {
    const planes = channels === 3 ? [[0, 1, 2]] : range(Math.min(channels, MOST_PLANES)).map((c) => [c, c, c]);
    const [low, high] = [lowest(rows.map(lowest)), Math.max(highest(rows.map(highest)), 1)];
    const frames = add(panel, "div", { className: "frames" });
    const canvases = planes.map(([c]) => add(frames, "canvas", { width, height, title: `channel ${c}` }));
    const image = new ImageData(width, height);
    image.data.fill(255);
    return (at) =>
      planes.forEach((plane, index) => {
        for (let pixel = 0; pixel < width * height; pixel++)
          plane.forEach((channel, shade) => {
            const value = rows[at][channel * width * height + pixel];
            image.data[4 * pixel + shade] = (255 * (value - low)) / (high - low);
          });
        canvases[index].getContext("2d").putImageData(image, 0, 0);
      });
  }

  // Each value is shaded by its size, beside the largest that it has in this episode.
  function vectorView(panel, rows, columns) {
    const grid = add(panel, "div", { className: "cells" });
    if (columns <= 6) grid.style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
    const indices = range(Math.min(rows[0].length, MOST_CELLS));
    const cells = indices.map((index) => add(grid, "span", { title: `value ${index}` }));
    const largest = indices.map((index) => highest(rows.map((row) => Math.abs(row[index]))) || 1);
    if (rows[0].length > MOST_CELLS) add(panel, "p", { className: "dim", textContent: `The first ${MOST_CELLS} values.` });
    return (at) =>
      cells.forEach((cell, index) => {
        const value = rows[at][index];
        const share = (40 * Math.abs(value)) / largest[index];
        cell.textContent = number(value);
        cell.style.background = `color-mix(in srgb, ${color(value < 0 ? 1 : 0)} ${share}%, var(--card))`;
      });
  }

  function sensorView(parent, { name, shape }, rows) {
    const panel = addPanel(parent, name);
    if (shape.length === 3) return imageView(panel, rows, shape);
    const rays = shape.length === 1 && asRays(name, rows);
    return rays ? fanView(panel, rays) : vectorView(panel, rows, shape[1]);
  }

  function choicesView(parent, branch, choices, masks) {
    const grid = add(addPanel(parent, `Branch ${branch}`), "div", { className: "cells" });
    const cells = range(masks[0].length).map((choice) => add(grid, "span", { textContent: choice }));
    return (at) =>
      cells.forEach((cell, choice) => {
        cell.className = choice === choices[at] ? "taken" : masks[at][choice] ? "" : "masked";
      });
  }

  // The timeline

  // Some named series on one scale, with a mark at the decision that is shown.
  function trackView(parent, title, series, seek) {
    const [track, count] = [addPanel(parent, title), series[0].values.length];
    track.className = "track";
    const low = lowest(series.map((each) => lowest(each.values)));
    const high = highest(series.map((each) => highest(each.values)));
    add(track.firstChild, "span", { className: "dim", textContent: ` ${number(low)} to ${number(high)}` });
    const y = (value) => (95 - (90 * (value - low)) / (high - low || 1)).toFixed(1);
    const svg = addShape(track, "svg", { viewBox: `0 0 ${count} 100`, preserveAspectRatio: "none" });
    addShape(svg, "path", { d: `M0 ${y(0)}H${count}`, style: "stroke: var(--line)" });
    const readout = add(track, "div", { className: "readout" });
    const labels = series.map(({ values }, index) => {
      const steps = values.map((value, at) => `V${y(value)}H${at + 1}`).join("");
      addShape(svg, "path", { d: `M0 ${y(values[0])}${steps}`, style: `stroke: ${color(index)}` });
      return set(add(readout, "span"), { style: `color: ${color(index)}` });
    });
    const mark = addShape(svg, "path", { style: "stroke: var(--ink)" });
    svg.onpointerdown = svg.onpointermove = (event) => {
      const box = svg.getBoundingClientRect();
      if (event.buttons) seek(Math.floor((count * (event.clientX - box.left)) / box.width));
    };
    return (at) => {
      set(mark, { d: `M${at + 0.5} 0V100` });
      series.forEach(({ name, values }, index) => (labels[index].textContent = `${name} ${number(values[at])}`));
    };
  }

  function runningSum(values) {
    let sum = 0;
    return values.map((value) => (sum += value));
  }

  async function episodeViews(parent, episode, seek) {
    const spec = episode.spec;
    const read = (name, width) => unpack(episode.columns[name], episode.shown, width);
    const column = (rows, index) => rows.map((row) => row[index]);
    const single = async (name, key, weight = 1) => ({ name, values: (await read(key, 1)).map(([v]) => v * weight) });
    const [panels, tracks, views] = [add(parent, "div", { className: "panels" }), add(parent, "div"), []];

    for (const [index, sensor] of spec.sensors.entries()) {
      const width = product(sensor.shape);
      if (width) views.push(sensorView(panels, sensor, await read(`obs_${index}`, width)));
    }

    const [own, group] = [await single("own", "reward"), await single("group", "group_reward")];
    const total = { name: "total", values: own.values.map((value, at) => value + group.values[at]) };
    const parts = await Promise.all((spec.reward_parts ?? []).map(({ name, weight }) => single(name, `reward/${name}`, weight)));
    const paid = [total, ...[...parts, group].filter(({ values }) => values.some(Boolean))];
    const sums = paid.map(({ name, values }) => ({ name, values: runningSum(values) }));
    views.push(trackView(tracks, "Reward for the action", paid, seek));
    views.push(trackView(tracks, episode.shown < episode.decisions ? "Reward over these decisions" : "Reward so far", sums, seek));
    if (episode.columns.value) views.push(trackView(tracks, "The critic's value", [await single("value", "value")], seek));

    if (spec.continuous_size) {
      const rows = await read("continuous", spec.continuous_size);
      const series = range(spec.continuous_size).map((n) => ({ name: `[${n}]`, values: column(rows, n) }));
      views.push(trackView(tracks, "Continuous actions", series, seek));
    }
    const branches = spec.discrete_branches;
    if (branches.length) {
      const rows = await read("discrete", branches.length);
      const masks = await read("action_mask", runningSum(branches).at(-1));
      const series = branches.map((_, n) => ({ name: `branch ${n}:`, values: column(rows, n) }));
      runningSum(branches).forEach((end, n) => {
        const own = masks.map((mask) => mask.subarray(end - branches[n], end));
        views.push(choicesView(panels, n, series[n].values, own));
      });
      views.push(trackView(tracks, "Discrete actions", series, seek));
    }
    return views;
  }

  async function showEpisode(stage, episode) {
    if (!episode.shown) return add(stage, "p", { textContent: "Not one decision of it fits the page." });
    const controls = add(stage, "div", { className: "controls" });
    const button = add(controls, "button", { textContent: "Play" });
    const place = add(controls, "span", { className: "dim" });
    const slider = add(controls, "input", { type: "range", max: episode.shown - 1, value: 0, ariaLabel: "Decision" });
    const leftOut = episode.decisions - episode.shown;
    const ending = { TERMINAL: "The game ends it.", INTERRUPTED: "A time limit ends it." }[episode.ending] ?? "It is unfinished.";
    const cut = leftOut ? ` Only the last ${episode.shown} fit the page.` : "";

    let [views, timer] = [[], null];
    function seek(at) {
      slider.value = at;
      place.textContent = `Decision ${leftOut + slider.valueAsNumber + 1} of ${episode.decisions}. ${ending}${cut}`;
      for (const view of views) view(slider.valueAsNumber);
    }
    const isAtEnd = () => slider.value === slider.max;
    function toggle() {
      if (!timer && isAtEnd()) seek(0);
      const step = () => (isAtEnd() || !stage.isConnected ? toggle() : seek(slider.valueAsNumber + 1));
      timer = timer ? clearInterval(timer) : setInterval(step, DECISION_MS);
      button.textContent = timer ? "Pause" : "Play";
    }
    views = await episodeViews(stage, episode, seek);
    button.onclick = toggle;
    stage.oninput = () => seek(slider.value);
    seek(0);
  }

  function showReel(parent, { title, episodes }) {
    if (!episodes.length) return;
    const section = add(parent, "section", { className: "reel" });
    add(section, "h2", { textContent: title });
    add(section, "p", { className: "dim", textContent: "By their reward, of the episodes that were followed." });
    const labels = [["The only one"], ["Best", "Worst"], ["Best", "Typical", "Worst"]][episodes.length - 1];
    const tabs = add(section, "div", { className: "tabs" });
    let stage = add(section, "div");
    for (const [index, episode] of episodes.entries()) {
      const tab = add(tabs, "button", { textContent: `${labels[index]}: ${number(episode.reward)}` });
      tab.onclick = () => {
        for (const each of tabs.children) each.ariaPressed = each === tab;
        stage.remove();
        showEpisode((stage = add(section, "div")), episode);
      };
    }
    tabs.firstChild.click();
  }

  for (const place of document.querySelectorAll("div[data-episodes]")) {
    try {
      const { format, reels } = JSON.parse(place.dataset.episodes);
      if (format !== FORMAT) throw new Error("a later version of playbridge stored them");
      for (const reel of reels) showReel(place, reel);
    } catch (error) {
      add(place, "p", { className: "dim", textContent: `The episodes can't be shown: ${error.message}.` });
    }
  }
})();
