// Downloads a table as CSV, in which text stays text in a spreadsheet.

import { el } from "../shared/dom.js";

// What a spreadsheet would run as a formula, or turn into a number, a date or a truth value. cells.py undoes the guard.
const MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";
const MISTAKEN = new RegExp(
  String.raw`^'*(\s*[=+@-]|[\t\r]|(?=.*\d)[\d\s.,:/%$()e+-]+$|(true|false)$|(?=.*\d)(\d+[ -])?${MONTH}[ -]?\d*$)`,
  "i",
);

/**
 * A string is text. Anything in `{plain}` is written as it is.
 * @typedef {string | number | null | undefined | {plain: string}} Cell
 * @param {Cell} cell
 */
function field(cell) {
  if (typeof cell === "string") return `"${MISTAKEN.test(cell) ? "'" : ""}${cell.replaceAll('"', '""')}"`;
  if (cell === null || cell === undefined || Number.isNaN(cell)) return "";
  return typeof cell === "number" ? String(cell) : cell.plain;
}

/**
 * @param {string} name
 * @param {Cell[][]} rows
 */
export function download(name, rows) {
  const lines = rows.map((row) => `${row.map(field).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })); // the mark tells Excel of UTF-8
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
