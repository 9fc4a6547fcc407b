
// The label of one tick of the legend. `page.js` leaves the view in the colours' tags.
const [kind, below, above, ...levels] = colors.tags;
const sign = below && tick === colors.low ? "≤ " : above && tick === colors.high ? "≥ " : "";
return sign + shortened(valueText(kind, tick, colors.high - colors.low, levels), 18);
