// How values are written. Both other scripts begin with this one.

// Making a format is slow, and a large map has many numbers.
const formats = {};

function numberText(value, digits = 3) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(digits - 1);
  const whole = size >= 1 ? Math.floor(Math.log10(size)) + 1 : 0;
  const maximumSignificantDigits = Math.max(digits + (size >= 10), whole);
  const useGrouping = size >= 1e4;
  const key = `${maximumSignificantDigits} ${useGrouping}`;
  formats[key] ??= new Intl.NumberFormat("en-US", { maximumSignificantDigits, useGrouping });
  return formats[key].format(value);
}

function durationText(seconds) {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [length, name] = units.find(([length]) => Math.abs(seconds) >= 2 * length) ?? [1, "s"];
  return `${numberText(seconds / length)} ${name}`;
}

// `span` is the range that the value must be told apart within.
function valueText(kind, value, span = Infinity, levels = []) {
  if (Number.isNaN(value)) return "";
  if (levels.length) return levels[Math.round(value)] ?? "";
  if (kind === "share") return `${(100 * value).toFixed(span < 0.05 ? 1 : 0)}%`;
  if (kind === "duration") return durationText(value);
  if (kind === "date") {
    const length = span < 600 ? 19 : span < 10 * 86400 ? 16 : 10;
    return new Date(1000 * value).toISOString().slice(0, length).replace("T", " ");
  }
  const needed = Math.ceil(Math.log10(Math.abs(value) / span)) + 1;
  return numberText(value, Math.min(Math.max(needed || 3, 3), 15));
}

function shortened(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  const half = Math.floor(length / 2);
  return `${letters.slice(0, half).join("")}…${letters.slice(1 - half).join("")}`;
}
