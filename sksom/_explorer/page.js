
// Runs once the page is ready, and then whenever `cb_obj`, one of the `parts`, has changed.

const { hits, columns, views, cuts, listing, palettes, bars } = contents;
const { cells } = parts;
const everyUnit = [...hits.keys()];
const view = views[Number(parts.view.value)];
const cut = cuts[Number(parts.cut.value)];
const noun = listing.pictures ? "image" : "row";

const counted = (count, name) => `${count.toLocaleString("en-US")} ${name}${count === 1 ? "" : "s"}`;
const sum = (units, term) => units.reduce((total, unit) => total + term(unit), 0);
const weights = contents.weights ?? hits;
const weightOf = (units) => sum(units, (unit) => weights[unit]);
const wholeWeight = weightOf(everyUnit);
const picked = (values, positions) => positions.map((at) => values[at]);
const searchKey = (text) => text.replace(/[\s()']/g, "");
const folded = (key) => key.toLowerCase().replace(/(?<=-\d\d)t(?=\d)/, ""); // ISO 8601's T
const keysOf = (label) => [label, noun === "image" ? label.split(/[\\/]/).pop() : label].map(searchKey);
const placesOf = (units) => ({ x: picked(cells.data.x, units), y: picked(cells.data.y, units) });

// Returns a function that compares some units' rows with all others, the strongest trait first.
function comparer() {
  const weighted = (column, means, units) =>
    sum(units, (unit) => (column.totals[unit] ? column.totals[unit] * means[unit] : 0));
  const sumsOf = (column, units) => ({
    count: sum(units, (unit) => column.totals[unit]),
    traits: column.means.map((means) => weighted(column, means, units)),
    scaled: column.scaled ? weighted(column, column.scaled, units) : 0,
  });
  const totals = columns.map((column) => sumsOf(column, everyUnit));

  function strongestTrait(column, own, all, size) {
    const rest = all.count - own.count;
    const traits = own.traits.map((total, trait) => {
      const inside = total / own.count;
      const outside = (all.traits[trait] - total) / rest;
      const effect = column.scaled
        ? own.scaled / own.count - (all.scaled - own.scaled) / rest
        : (inside - outside) / column.deviations[trait];
      // What rows have says more than what they lack.
      const weight = (own.count / size) * (!column.scaled && effect < 0 ? 0.5 : 1);
      const name = column.scaled ? column.name : `${column.name} = ${column.levels[trait]}`;
      return { name, column, inside, outside, effect, strength: weight * Math.abs(effect) };
    });
    const usual = all.count / wholeWeight;
    const [inside, outside] = [1 - own.count / size, 1 - rest / (wholeWeight - size)];
    const effect = (inside - outside) / Math.max(usual * (1 - usual), bars.least_variance) ** 0.5;
    const missing = {
      name: `${column.name} is missing`,
      column: { kind: "share" },
      inside,
      outside,
      effect,
      strength: Math.abs(effect) * (effect < 0 ? 0.5 : 1),
    };
    return traits.reduce((best, trait) => (trait.strength > best.strength ? trait : best), missing);
  }

  return (units) => {
    const size = weightOf(units);
    return columns
      .map((column, at) => strongestTrait(column, sumsOf(column, units), totals[at], size))
      .filter((trait) => Number.isFinite(trait.strength) && trait.strength > 1e-4)
      .sort((first, second) => second.strength - first.strength);
  };
}

function traitText({ column, inside, outside }, value) {
  const span = column.kind === "share" ? Math.max(inside, outside) : Math.abs(inside - outside);
  const text = valueText(column.kind, value, span > 1e-9 * Math.abs(value) ? span : Infinity);
  // There is no room for a time of day beside the year.
  return column.kind === "date" && text.length > 10 ? text.slice(5, 16) : text;
}

function describeUnits() {
  const compare = comparer();
  const line = (trait) => `${shortened(trait.name, 48)}: ${traitText(trait, trait.inside)}`;
  cells.data.typical = everyUnit.map((unit) => compare([unit]).slice(0, 5).map(line).join("\n"));
}

function colorUnits() {
  let { values, levels, limits: [low, high] } = view;
  let palette = palettes[view.palette];
  if (Array.isArray(values)) values = columns[values[0]].means[values[1]];
  if (view.kind === "cluster") [values, levels] = [cut.labels, [...cut.middles.keys()].map(String)];
  if (view.kind === "cluster" || view.kind === "category") {
    const colors = view.kind === "cluster" ? palettes.clusters : palettes.levels;
    palette = levels.map((_, at) => colors[at % colors.length]);
    [low, high] = [-0.5, levels.length - 0.5];
  }
  if (low === high) {
    const margin = Math.abs(low) / 100 || 1;
    [low, high] = view.kind === "share" ? [0, 1] : [low - margin, high + margin];
  }
  // An end of the scale that units lie beyond gets a tick that says so.
  const [below, above] = [values.some((v) => v < low), values.some((v) => v > high)];
  const room = (high - low) / 15;
  const ticks = parts.round_ticks
    .get_ticks(low, high)
    .major.filter((at) => !(below && at < low + room) && !(above && at > high - room));
  const stride = Math.ceil((11 * levels.length) / parts.map.frame_height);
  parts.ticks.ticks = levels.length
    ? [...levels.keys()].filter((at) => at % stride === 0)
    : [...(below ? [low] : []), ...ticks, ...(above ? [high] : [])];
  parts.colors.setv({ palette, low, high, tags: [view.kind, below, above, ...levels] });
  parts.caption.text = view.caption;

  const shown = (value) => valueText(view.kind, value, high - low, levels) || "none";
  const within = (unit) => (cut ? ` in cluster ${cut.labels[unit]}` : "");
  const label = view.kind === "share" && view.group !== "Map" ? view.caption : view.label;
  cells.data = {
    ...cells.data,
    value: Float64Array.from(values),
    heading: everyUnit.map((unit) => `Unit ${unit}${within(unit)}: ${counted(hits[unit], noun)}`),
    shown: everyUnit.map((unit) =>
      view.kind === "cluster" ? "" : `${shortened(label, 48)}: ${shown(values[unit])}\n`,
    ),
  };
}

function drawOverlays() {
  const [first, second] = contents.pairs;
  const outlined = cut && parts.show_borders.active;
  const sides = outlined
    ? [...first.keys()].filter((at) => cut.labels[first[at]] !== cut.labels[second[at]])
    : [];
  const [x0, y0, x1, y1] = contents.sides.map((ends) => picked(ends, sides));
  parts.borders.data = { x0, y0, x1, y1 };

  const pictured = listing.pictures && parts.show_tiles.active;
  const { x, y } = placesOf(outlined ? [...cut.middles] : []);
  const aside = pictured ? 0.3 : 0;
  parts.numbers.data = {
    x: x.map((at) => at - aside),
    y: y.map((at) => at + aside),
    text: [...x.keys()].map(String),
  };
  const tiled = pictured ? everyUnit.filter((unit) => listing.tiles[unit] >= 0) : [];
  const url = picked(listing.pictures, picked(listing.tiles, tiled));
  parts.tiles.data = { ...placesOf(tiled), url };
}

function selectedUnits() {
  const units = [...cells.selected.indices];
  if (!parts.whole_clusters.active) return units;
  const clusters = new Set(picked(cut.labels, units));
  return everyUnit.filter((unit) => clusters.has(cut.labels[unit]));
}

function selectionText(units) {
  if (!units.length) return "Click a unit or drag a box. Hold Shift to add more.";
  const size = sum(units, (unit) => hits[unit]);
  let name = units.length === 1 ? `Unit ${units[0]}` : counted(units.length, "unit");
  if (parts.whole_clusters.active) {
    const clusters = [...new Set(picked(cut.labels, units))].sort((a, b) => a - b);
    name = `Cluster${clusters.length > 1 ? "s" : ""} ${clusters.join(", ")}`;
  }
  const share = weightOf(units) / wholeWeight;
  return `${name}: ${counted(size, noun)}, ${valueText("share", share, share)} of all${contents.weights ? " by weight" : ""}`;
}

function compareSelection(units) {
  const traits = units.length ? comparer()(units).slice(0, bars.count) : [];
  const longest = Math.max(2, ...traits.map((trait) => Math.abs(trait.effect)));
  parts.traits.data = {
    y: [...traits.keys()],
    name: traits.map((trait) => trait.name),
    short: traits.map((trait) => shortened(trait.name, 34)),
    inside: traits.map((trait) => traitText(trait, trait.inside)),
    outside: traits.map((trait) => traitText(trait, trait.outside)),
    end: traits.map((trait) => trait.effect / longest),
    color: traits.map((trait) => (trait.effect > 0 ? bars.higher : bars.lower)),
  };
  parts.comparison.visible = traits.length > 0;
  parts.comparison.y_range.start = traits.length - 0.4;
  parts.comparison.height = bars.line * (traits.length + 1) + 10;
}

// The table sorts a Number object by its value, and shows and copies its text. Blanks are lowest.
function sortable(values, ranks, rows) {
  const cell = (key, text) => Object.assign(new Number(key), { toString: () => text });
  return rows.map((at) => {
    if (ranks) return cell(ranks[at], values[at]);
    return Number.isNaN(values[at]) ? cell(-Infinity, "") : values[at];
  });
}

function listRows(units) {
  const [chosen, sought] = [new Set(units), new Set(parts.marks.tags)];
  const rows = [...listing.units.keys()].filter((at) => !units.length || chosen.has(listing.units[at]));
  rows.sort((a, b) => sought.has(listing.labels[b]) - sought.has(listing.labels[a]));
  const unit = picked(listing.units, rows);
  parts.listed.data = {
    index: sortable(listing.labels, listing.label_ranks, rows),
    unit,
    ...(cut && { cluster: picked(cut.labels, unit) }),
    ...Object.fromEntries(listing.cells.map((values, at) => [`c${at}`, sortable(values, listing.ranks[at], rows)])),
  };
  parts.listed.selected.indices = [...rows.keys()].filter((at) => sought.has(listing.labels[rows[at]]));
  const size = units.length ? sum(units, (unit) => hits[unit]) : listing.n_rows;
  const some = rows.length < size ? `${rows.length.toLocaleString("en-US")} of ` : "";
  parts.listed_count.text = listing.labels.length ? some + counted(size, noun) : "";
  showImages(units.length && listing.pictures ? rows : []);
}

function showImages(rows) {
  const figures = rows.map((at) => {
    const [figure, image, caption] = ["figure", "img", "figcaption"].map((tag) => document.createElement(tag));
    figure.style = "display: inline-block; width: 96px; margin: 3px; vertical-align: top";
    image.style = "width: 96px; display: block";
    caption.style = "font-size: 11px; overflow-wrap: anywhere";
    image.src = listing.pictures[at];
    caption.textContent = listing.labels[at];
    figure.append(image, caption);
    return figure.outerHTML;
  });
  parts.gallery.setv({ text: figures.join(""), visible: rows.length > 0 });
}

function showSelection() {
  const units = selectedUnits();
  // Widening the selection to whole clusters calls this script again.
  if (units.length > cells.selected.indices.length) cells.selected.indices = units;
  parts.selection.text = selectionText(units);
  compareSelection(units);
  listRows(units);
}

// Returns the positions of the labels that equal some text, or else begin with it in any case.
function matching(labels, wanted) {
  const keys = labels.map(keysOf);
  const passing = (test) => [...keys.keys()].filter((at) => keys[at].some(test));
  const equal = passing((key) => key === wanted);
  const isNumber = noun === "row" && /^\d+$/.test(wanted);
  return equal.length || isNumber ? equal : passing((key) => folded(key).startsWith(folded(wanted)));
}

function findRow() {
  const wanted = searchKey(parts.find.value);
  const { labels, units } = listing.lookup ?? listing;
  const position = [Number(wanted)].filter((at) => /^\d+$/.test(wanted) && at < units.length);
  const rows = labels && wanted ? matching(labels, wanted) : position;
  const found = [...new Set(picked(units, rows))];
  const sought = new Set(labels ? picked(labels, rows) : rows.map(String));
  const among = units.length < listing.n_rows ? " in this file's sample" : "";
  const places = `unit${found.length > 1 ? "s" : ""} ${shortened(found.join(", "), 30)}`;
  const unlisted = listing.labels.some((label) => sought.has(label)) ? "" : ", but not listed";
  parts.found.text = found.length ? `On ${places}${unlisted}` : wanted && `No such ${noun}${among}`;
  parts.marks.data = placesOf(found);
  // The new selection calls this script again, which must still know the rows.
  parts.marks.tags = [...sought];
  if (found.length) cells.selected.indices = found;
  showSelection();
}

if (cb_obj === parts.find || cb_obj.origin === parts.find) findRow();
else if (cb_obj === parts.view) colorUnits();
else if (cb_obj === cells.selected || cb_obj === parts.whole_clusters) showSelection();
else if (cb_obj === parts.show_borders || cb_obj === parts.show_tiles) drawOverlays();
else {
  if (cb_obj !== parts.cut) describeUnits();
  colorUnits();
  drawOverlays();
  showSelection();
}
