// Numbers as people read them.

export const count = (value) => value.toLocaleString("en-US");

export function number(value, digits = 3) {
  if (typeof value === "string") return value.replace("Infinity", "Inf"); // non-finite numbers arrive as strings
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e6) return String(value);
  return size >= 1e5 || size < 1e-3 ? value.toExponential(digits - 1) : String(Number(value.toPrecision(digits)));
}

/** As number(), but a value in the thousands keeps its digits. */
export const figure = (value) => (Math.abs(value) >= 999.5 && Math.abs(value) < 1e5 ? count(Math.round(value)) : number(value));

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const bytes = (size) => (size < 1e6 ? `${Math.ceil(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`);

export const shape = (sizes) => `[${sizes.join(", ")}]`;

export const title = (word) => word[0].toUpperCase() + word.slice(1);

/** "20260102T030405..." as a date and time. */
export function moment(name) {
  const parts = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)/.exec(name);
  return parts ? `${parts.slice(1, 4).join("-")} ${parts.slice(4).join(":")} UTC` : name;
}
