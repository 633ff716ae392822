// Measuring and wrapping text, so that every box is as large as what it holds.

// These fonts share their metrics, so an exported figure fits its boxes on another machine.
const FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif";
// Their letters by width, in thousandths of the font's size. With a table in place of a browser's
// measurements, a skeleton has one layout everywhere, in Python too.
const LETTERS_BY_WIDTH = {
  191: "'",
  222: "ijl‘’",
  260: "|",
  278: " !,./:;I[\\]ft·",
  333: "()-`r“”",
  334: "{}",
  355: '"',
  389: "*",
  469: "^",
  500: "Jcksvxyz",
  556: "#$0123456789?L_abdeghnopqu–",
  584: "+<=>~−×",
  611: "FTZßø",
  667: "&ABEKPSVXY",
  722: "CDHNRUw",
  778: "GOQ",
  833: "Mm",
  889: "%æ",
  944: "W",
  1000: "…→—",
  1015: "@",
};
// Other letters come from whichever font has them, so these widths are generous.
const SCRIPT_WIDTHS = [
  [/[\p{Mn}\p{Cf}]/u, 0],
  [/\p{Extended_Pictographic}/u, 1300],
  [/\p{Lu}/u, 850],
  [/[\p{Ll}\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Thai}\p{sc=Devanagari}␣]/u, 660],
  [/./su, 1000],
];
const letterWidths = new Map(
  Object.entries(LETTERS_BY_WIDTH).flatMap(([width, all]) => [...all].map((one) => [one, +width])),
);

function letterWidth(letter) {
  if (!letterWidths.has(letter)) {
    const unaccented = letterWidths.get(letter.normalize("NFD")[0]);
    letterWidths.set(letter, unaccented ?? SCRIPT_WIDTHS.find(([set]) => set.test(letter))[1]);
  }
  return letterWidths.get(letter);
}

const textWidth = (text, size) => (size * sum([...text].map(letterWidth))) / 1000;

/** `text` without the characters that XML forbids or that would break a line. */
function printable(text) {
  return text
    .replace(/\r?\n/g, "⏎")
    .replace(/\t/g, "⇥")
    .replace(/[\p{Cc}\p{Cs}\uFFFE\uFFFF]/gu, "\uFFFD");
}

/** A token as the prompt strip shows it: blank ones stay visible. */
function tokenText(token) {
  return printable(token).trim() || (token ? "␣" : "∅");
}

/** A token in quotation marks, unless it is one: those would be unreadable. */
const quoted = (token) => (/^["“”]$/.test(token.trim()) ? "quote mark" : `“${tokenText(token)}”`);

/** Letters with their accents, flags and joined emoji. Python's engine has no `Intl.Segmenter`. */
const graphemes = (text) => text.match(/\p{RI}{2}|.(?:[\p{M}\p{EMod}]|\u200D.)*/gsu) ?? [];

/** The start of `text` that fits `width`, with an ellipsis if any was cut. */
function shorten(text, size, width) {
  if (textWidth(text, size) <= width) return text;
  let kept = "";
  for (const letter of graphemes(text.slice(0, 400))) {
    if (textWidth(`${kept}${letter}…`, size) > width) break;
    kept += letter;
  }
  return `${kept.trimEnd()}…`;
}

/** At most `maxLines` lines of about equal length, none wider than `width`. */
function wrap(text, size, width, maxLines) {
  const words = printable(text.slice(0, 400))
    .trim()
    .split(/(?<=\s)/);
  // Scripts without spaces, and very long words, break between letters.
  const pieces = words.flatMap((word) =>
    textWidth(word.trim(), size) > width ? graphemes(word) : [word],
  );
  const fill = (limit) => {
    const lines = [""];
    for (const piece of pieces) {
      if (lines.at(-1) && textWidth((lines.at(-1) + piece).trim(), size) > limit) lines.push(piece);
      else lines[lines.length - 1] += piece;
    }
    return lines;
  };
  let lines = fill(width);
  if (lines.length > maxLines) {
    lines.push(shorten(lines.splice(maxLines - 1).join(""), size, width));
  } else if (lines.length > 1) {
    for (
      let limit = width - size;
      limit > 0 && fill(limit).length === lines.length;
      limit -= size
    ) {
      lines = fill(limit);
    }
  }
  return lines.map((line) => line.trim());
}

const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
