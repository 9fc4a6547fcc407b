
// The label of one tick of the legend. `page.js` leaves the view in the colours' tags.
const [kind, ...levels] = colors.tags;
return shortened(valueText(kind, tick, colors.high - colors.low, levels), 18);
