// Round numbers along a range of values: an axis's ticks, and the edges of equal ranges.

const clean = (/** @type {number} */ value) => Number(value.toPrecision(15)); // 0.3, not 0.30000000000000004

/**
 * @param {Iterable<any>} values
 * @returns {number[]} The least and the greatest of the finite ones.
 */
export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return low <= high ? [low, high] : [0, 1];
}

/**
 * With the fewest digits, from `least` on, that tell the values apart. A whole part is never rounded.
 * @param {number[]} values
 */
export function spelledApart(values, least = 3) {
  const spell = (/** @type {number} */ value, /** @type {number} */ digits) =>
    String(Math.abs(value) >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
  for (let digits = least; digits < 17; digits++) {
    const texts = values.map((value) => spell(value, digits));
    if (new Set(texts).size === new Set(values).size) return texts;
  }
  return values.map(String);
}

/**
 * An axis that covers the range and has about `count` steps of 1, 2 or 5 times a power of ten.
 * @param {number[]} range
 * @param {number} count
 * @returns {{share: (value: number) => number, ticks: {share: number, text: string}[]}} A share is from 0 to 1.
 */
export function axisOf([low, high], count, whole = false) {
  if (high - low <= 1e-13 * Math.abs(high)) {
    return { share: () => 0.5, ticks: [{ share: 0.5, text: spelledApart([low], 5)[0] }] };
  }
  const rough = Math.max((high - low) / Math.max(count, 1), whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((each) => each * power >= 0.8 * rough) ?? 10);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const share = (/** @type {number} */ value) => (value / step - first) / (last - first);
  const values = Array.from({ length: last - first + 1 }, (_, at) => clean((first + at) * step));
  const spell = (/** @type {number} */ value) =>
    value && (step >= 1e6 || step < 1e-5) && value.toExponential().length < String(value).length
      ? value.toExponential().replace("+", "")
      : String(value);
  return { share, ticks: values.map((value) => ({ share: share(value), text: spell(value) })) };
}

/**
 * Ranges of nearly equal width. The edges are rounded before they are used, so a name says exactly what is in it.
 * @param {number[]} range
 * @param {number} count
 * @param {boolean} whole Whether only whole numbers occur, so that each range can name its last one.
 * @returns {{from: number, name: string}[]}
 */
export function rangesOf([low, high], count, whole) {
  const steps = Array.from({ length: count }, (_, at) => at);
  if (whole && Number.isSafeInteger(low) && Number.isSafeInteger(high)) {
    const starts = steps.map((at) => low + at * Math.ceil((high - low + 1) / count)).filter((from) => from <= high);
    return starts.map((from, at) => {
      const to = (starts[at + 1] ?? high + 1) - 1;
      return { from, name: from === to ? String(from) : `${from} to ${to}` };
    });
  }
  const width = high / count - low / count;
  const unit = 10 ** Math.floor(Math.log10(width) - 1);
  const first = Math.min(clean(Math.floor(low / unit) * unit), low);
  const last = Math.max(clean(Math.ceil(high / unit) * unit), high);
  const inner = steps.slice(1).map((at) => clean(Math.round((low + at * width) / unit) * unit));
  const starts = [...new Set([first, ...inner.filter((edge) => first < edge && edge < last)])];
  return starts.map((from, at) => ({
    from,
    name: `${from} to ${at + 1 < starts.length ? `<${starts[at + 1]}` : last}`,
  }));
}
